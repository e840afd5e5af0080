"""Scenes that are stored as one `.npy` file for each field."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.arrays import load_npy
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud


def scene_of(
    points: np.ndarray, fields: Mapping[str, np.ndarray], source: Path, classes: int
) -> PointCloud:
    """`color` comes from 0 to 255, and labels as `[N]` or `[N, 1]`."""
    cloud, standard = PointCloud.from_array(points, str(source)), dict[str, np.ndarray]()
    for name, values in fields.items():
        width = 1 if name in (POINT_LABELS, INSTANCES) else 3
        if values.shape != (len(points), width) and (width > 1 or values.shape != (len(points),)):
            raise PcsslError(
                f"{source} has {len(points)} points, but {name!r} has the shape "
                f"{list(values.shape)}. Convert the scene again."
            )
        if len(cloud.dropped_rows):
            values = np.delete(values, cloud.dropped_rows, axis=0)
        if width == 1:
            standard[name] = values.reshape(-1).astype(np.int32)
        else:
            standard[name] = np.nan_to_num(values.astype(np.float32)) / (
                255 if name == "color" else 1
            )
    if (highest := standard.get(POINT_LABELS, np.zeros(1)).max()) >= classes:
        raise PcsslError(
            f"{source} has the label {highest}, and there are {classes} classes, counted from 0. "
            "Convert the scene again."
        )
    return PointCloud(cloud.points, standard)


def read_pointcept(folder: Path, labels: str, classes: int) -> PointCloud:
    """`labels` is the stem of their file."""
    stems = {"color": "color", "normal": "normal", POINT_LABELS: labels, INSTANCES: "instance"}
    paths = {name: folder / f"{stem}.npy" for name, stem in stems.items()}
    fields = {name: load_npy(path) for name, path in paths.items() if path.exists()}
    return scene_of(load_npy(folder / "coord.npy"), fields, folder, classes)
