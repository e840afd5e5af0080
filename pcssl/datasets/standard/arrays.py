"""Clouds of one size, stacked in `train.npz` and `test.npz`."""

from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.arrays import read_npz
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

from ..base import Listing, PointDataset
from ..layout import require_root


@DATASETS.register_module()
class ArrayDataset(PointDataset):
    """Your own clouds, stacked in train.npz and test.npz.

    Each file has `points` `[clouds, N, 3]`, and may have `labels`, `classes` and `ids`.

    Args:
        root: The folder that holds the two files.
    """

    def __init__(self, root: str | Path, **inherited: Any) -> None:
        self.root = require_root(root, "train.npz and test.npz")
        super().__init__(**inherited)

    def list_split(self, split: str) -> Listing:
        self.path = path = self.root / f"{split}.npz"
        if not path.is_file():
            fault = f"{path} does not exist. Pass --data PATH, naming the folder that holds it"
            if split == "test":
                fault += ", or train without scores by --cfg-options evaluation=None"
            raise PcsslError(f"{fault}.")
        arrays, names = read_npz(path, ("points", "labels", "classes", "ids"))
        if "points" not in arrays:
            raise PcsslError(
                f"{path} holds {names}, but no 'points'. Store the clouds under that key."
            )
        self.points = points = arrays["points"]
        if (
            points.ndim != 3
            or points.shape[2] not in (3, 6)
            or points.dtype.kind not in "fiu"
            or not points.size
        ):
            raise PcsslError(
                f"'points' in {path} has shape {list(points.shape)} and type {points.dtype}. Store "
                "numbers of shape [clouds, points, 3], or [clouds, points, 6] with xyz first."
            )
        if (empty := np.flatnonzero(~np.isfinite(points[..., :3]).all(axis=2).any(axis=1))).size:
            raise PcsslError(f"Cloud {empty[0]} of {path} holds no finite point. Remove it.")
        for key in arrays.keys() & {"labels", "ids"}:
            if arrays[key].shape not in ((len(points),), (len(points), 1)):
                raise PcsslError(
                    f"'{key}' in {path} has shape {list(arrays[key].shape)}. "
                    f"Store one for each cloud: shape [{len(points)}]."
                )
        ids = [f"{split}/{row}" for row in range(len(points))]
        if "ids" in arrays:
            ids = _texts(arrays["ids"])
        if "labels" not in arrays:
            return Listing(ids)
        return Listing(ids, *self._classes(arrays["labels"].ravel(), arrays.get("classes")))

    def _classes(
        self, labels: np.ndarray, classes: np.ndarray | None
    ) -> tuple[np.ndarray, list[str]]:
        """Labels as indices, and the names that they index."""
        if labels.dtype.kind == "f" and (labels == labels.round()).all():
            labels = labels.astype(np.int64)
        if labels.dtype.kind == "f":
            raise PcsslError(
                f"'labels' in {self.path} holds fractions or NaN. Store class numbers or names."
            )
        if classes is None or labels.dtype.kind in "US":
            names, indices = np.unique(labels, return_inverse=True)
            return indices, _texts(names)
        if labels.min() < 0 or labels.max() >= classes.size:
            raise PcsslError(
                f"'labels' in {self.path} runs from {labels.min()} to {labels.max()}, but "
                f"'classes' has {classes.size} names. "
                f"Number the labels from 0 to {classes.size - 1}."
            )
        return labels.astype(np.int64), _texts(classes)

    def read(self, row: int) -> PointCloud:
        return PointCloud.from_array(self.points[row], f"Cloud {row} of {self.path}")


def _texts(values: np.ndarray) -> list[str]:
    items = values.ravel().tolist()
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]
