"""The two copies of ShapeNet on which methods pre-train. A shape's class is its synset."""

from pathlib import Path
from typing import Any

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.io.listings import read_words
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

from ..base import Listing, PointDataset
from ..layout import listed_files, require_file, require_match, require_root
from .stores import ParsedFiles

_POINT_BERT = "ShapeNet-55/{train,test}.txt and shapenet_pc/<synset>-<model id>.npy"
_CROSSPOINT = "ShapeNet/<synset>/<id>.ply"


@DATASETS.register_module()
class ShapeNet55(PointDataset):
    """Point-BERT's ShapeNet of 55 classes.

    Args:
        root: The folder `ShapeNet55-34`, which holds `ShapeNet-55/` and `shapenet_pc/`.
        skip_missing: Skip the shapes that a split lists but the folder lacks.
        up_axis: The files' up axis, "y" or "z".
    """

    def __init__(
        self, root: str | Path, skip_missing: bool = False, up_axis: str = "y", **inherited: Any
    ) -> None:
        self.root, self.skip_missing = require_root(root, _POINT_BERT), skip_missing
        super().__init__(up_axis=up_axis, **inherited)

    def list_split(self, split: str) -> Listing:
        listed = read_words(require_file(self.root / "ShapeNet-55" / f"{split}.txt", _POINT_BERT))
        self.names = listed_files(self.root / "shapenet_pc", listed, _POINT_BERT, self.skip_missing)
        return _by_synset([name.removesuffix(".npy") for name in self.names], "-")

    def read(self, row: int) -> PointCloud:
        return io.read(self.root / "shapenet_pc" / self.names[row])


@DATASETS.register_module()
class CrossPointShapeNet(PointDataset):
    """CrossPoint's ShapeNet, which comes with renders. All of it is `train`.

    Args:
        root: The folder that holds `ShapeNet/<synset>/<id>.ply`.
        up_axis: The files' up axis, "y" or "z".
    """

    def __init__(self, root: str | Path, up_axis: str = "y", **inherited: Any) -> None:
        self.root = require_root(root, _CROSSPOINT)
        super().__init__(up_axis=up_axis, **inherited)

    def list_split(self, split: str) -> Listing:
        if split == "test":
            raise PcsslError(
                "CrossPoint's ShapeNet has no test split. Score on other data with pcssl test, or "
                "pass --cfg-options splits.train=fit splits.test=val."
            )
        paths = require_match(self.root, "ShapeNet/*/*.ply", _CROSSPOINT)
        self.files = ParsedFiles(paths, _parse_vertices)
        return _by_synset([f"{path.parent.name}/{path.stem}" for path in paths], "/")

    def read(self, row: int) -> PointCloud:
        return self.files(row)


def _by_synset(ids: list[str], separator: str) -> Listing:
    classes, labels = np.unique([name.partition(separator)[0] for name in ids], return_inverse=True)
    return Listing(ids, labels, classes.tolist())


def _parse_vertices(path: Path) -> np.ndarray:
    return io.read(path).points
