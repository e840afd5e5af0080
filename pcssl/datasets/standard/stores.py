"""Readers of a split's clouds by index: from stacked files, or from one file for each cloud."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pcssl import __version__
from pcssl.errors import PcsslError
from pcssl.io.arrays import read_hdf5
from pcssl.runtime.cache import cached, file_fingerprint, fingerprint
from pcssl.structures import POINT_LABELS, PointCloud

Reader = Callable[[int], PointCloud]


def cloud_from_table(table: np.ndarray, source: str | Path) -> PointCloud:
    """The columns are xyz, then an optional normal, then an optional part label."""
    cloud = PointCloud.from_array(table, str(source))
    if (rest := cloud.fields.get("extra")) is None:
        return cloud
    fields = {"normal": rest[:, :3]} if rest.shape[1] >= 3 else {}
    if rest.shape[1] in (1, 4):
        fields[POINT_LABELS] = rest[:, -1]
    return replace(cloud, fields=fields)


class ParsedFiles:
    """Reads one file for each cloud. The result of `parse` is cached until the file changes."""

    def __init__(self, paths: Sequence[Path], parse: Callable[[Path], np.ndarray]) -> None:
        self.paths, self.parse = paths, parse

    def __call__(self, row: int) -> PointCloud:
        path = self.paths[row]
        key = fingerprint(__version__, self.parse.__name__, file_fingerprint(path))
        table = cached(key, lambda: torch.from_numpy(self.parse(path)))
        return cloud_from_table(table.numpy(), path)


class Tables:
    """Clouds that came from one file, and are in memory."""

    def __init__(self, tables: Sequence[np.ndarray], source: Path) -> None:
        self.tables, self.source = [np.asarray(table) for table in tables], source

    def __call__(self, row: int) -> PointCloud:
        return cloud_from_table(self.tables[row], f"Cloud {row} of {self.source}")


class Stacks:
    """HDF5 files with `data` `[n, N, 3]` and `label` `[n]`, read into memory as one sequence.

    Args:
        per_point: The key of each point's part number, if there is one.
    """

    def __init__(
        self, paths: Sequence[Path], num_classes: int, per_point: str | None = None
    ) -> None:
        self.ids: list[str] = []
        self.tables: list[np.ndarray] = []
        labels: list[int] = []
        for path in paths:
            keys = ("data", "label", per_point) if per_point else ("data", "label")
            points, file_labels, *parts = read_hdf5(path, keys)
            if (
                points.ndim != 3
                or points.shape[2] != 3
                or file_labels.size != len(points)
                or any(array.shape != points.shape[:2] for array in parts)
            ):
                shapes = ", ".join(
                    f"{key} {list(array.shape)}"
                    for key, array in zip(keys, (points, file_labels, *parts), strict=True)
                )
                raise PcsslError(
                    f"{path} holds {shapes}. Expected data [n, points, 3] with one label for each "
                    "cloud. Fetch it again."
                )
            labels += class_numbers(file_labels, num_classes, path).tolist()
            self.ids += [f"{path.stem}/{row}" for row in range(len(points))]
            self.tables += list(np.dstack([points, *parts]).astype(np.float32, copy=False))
        self.labels = np.array(labels, np.int64)

    def __call__(self, row: int) -> PointCloud:
        return cloud_from_table(self.tables[row], f"The cloud {self.ids[row]}")


def class_numbers(labels: np.ndarray, count: int, source: Path) -> np.ndarray:
    """Return the labels as `[n]` int64, and raise unless all are from 0 to `count - 1`."""
    if (wrong := labels[~np.isin(labels, np.arange(count))]).size:
        raise PcsslError(
            f"{source} holds the label {wrong[0]}, but this dataset has the classes 0 to "
            f"{count - 1}. Check that --data suits the config's dataset.type."
        )
    return labels.ravel().astype(np.int64)
