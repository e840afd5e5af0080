"""ShapeNet55, in Point-BERT's layout."""

from pathlib import Path

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError, first_line
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

from .base import Listing, PointDataset, require_root
from .transforms import TransformConfigs

_LAYOUT = "ShapeNet-55/{train,test}.txt and shapenet_pc/<synset>-<model id>.npy"


@DATASETS.register_module()
class ShapeNet55(PointDataset):
    """`root` is the folder `ShapeNet55-34`. A shape's class is its synset."""

    def __init__(
        self,
        root: str | Path,
        split: str = "train",
        preprocessing: TransformConfigs = (),
        up_axis: str = "y",
        limit: int | None = None,
    ) -> None:
        self.root = require_root(root, _LAYOUT)
        super().__init__(split, preprocessing, up_axis, limit)

    def list_split(self, split: str) -> Listing:
        listing = self.root / "ShapeNet-55" / f"{split}.txt"
        try:
            self.names = listing.read_text(encoding="utf-8-sig").split()
        except OSError as error:
            raise PcsslError(
                f"{listing} cannot be opened. Pass --data PATH, naming a folder that holds "
                f"{_LAYOUT}."
            ) from error
        except UnicodeError as error:
            raise PcsslError(
                f"{listing} is not UTF-8 ({first_line(error)}). Save it as UTF-8."
            ) from error
        folder = self.root / "shapenet_pc"
        present = {path.name for path in folder.glob("*.npy")}
        if missing := [name for name in self.names if name not in present]:
            raise PcsslError(
                f"{folder} lacks {len(missing)} of the {len(self.names)} files in {listing}, "
                f"such as {', '.join(map(repr, missing[:3]))}. Fetch them, or remove those lines."
            )
        ids = [name.removesuffix(".npy") for name in self.names]
        classes, labels = np.unique([name.partition("-")[0] for name in ids], return_inverse=True)
        return Listing(ids, labels, classes.tolist())

    def read(self, row: int) -> PointCloud:
        return io.read(self.root / "shapenet_pc" / self.names[row])
