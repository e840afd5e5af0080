"""Scenes that are stored as one `.npy` file for each field."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.array_folders import COORDINATES, as_field
from pcssl.io.arrays import load_fields, load_npy
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

_USED = ("color", "normal", POINT_LABELS, INSTANCES)


def scene_of(
    points: np.ndarray, fields: Mapping[str, np.ndarray], source: Path, classes: int
) -> PointCloud:
    """`color` comes from 0 to 255, and labels as `[N]` or `[N, 1]`."""
    cloud, standard = PointCloud.from_array(points, str(source)), dict[str, np.ndarray]()
    for name, values in fields.items():
        values = as_field(name, values, len(points), source)
        if len(cloud.dropped_rows):
            values = np.delete(values, cloud.dropped_rows, axis=0)
        if name in (POINT_LABELS, INSTANCES):
            standard[name] = values.astype(np.int32)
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


def read_pointcept(folder: Path, classes: int) -> PointCloud:
    stored = load_fields(folder / COORDINATES)
    fields = {name: stored[name] for name in _USED if name in stored}
    return scene_of(load_npy(folder / COORDINATES), fields, folder, classes)
