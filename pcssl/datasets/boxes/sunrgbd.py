"""SUN RGB-D (Song et al., 2015), as VoteNet converts it."""

from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.arrays import read_npz
from pcssl.io.boxes import check_box, load_box_table
from pcssl.registry import DATASETS
from pcssl.structures import Boxes, PointCloud

from ..base import Listing
from ..layout import require_match, require_root
from .base import BoxDataset

CLASSES = ["bed", "table", "sofa", "chair", "toilet"]
CLASSES += ["desk", "dresser", "night_stand", "bookshelf", "bathtub"]
_FOLDER = "sunrgbd_pc_bbox_votes_50k_{}_{}"
_VERSIONS = ("v1", "v2")


@DATASETS.register_module()
class SUNRGBD(BoxDataset):
    """SUN RGB-D's single depth frames, in 10 classes. The split `test` is VoteNet's `val`.

    Args:
        root: The folder that holds VoteNet's `sunrgbd_pc_bbox_votes_50k_<version>_{train,val}/`.
        version: The version of the labels, "v1" or "v2". Papers use "v1".
    """

    is_in_metres = True

    def __init__(self, root: str | Path, version: str = "v1", **inherited: Any) -> None:
        if version not in _VERSIONS:
            raise PcsslError(f"SUN RGB-D has the versions 'v1' and 'v2', and no {version!r}.")
        self.layout = f"VoteNet's {_FOLDER.format(version, 'train')}/ and _val/"
        self.root, self.version = require_root(root, self.layout), version
        super().__init__(**inherited)

    @classmethod
    def found_in(cls, root: Path) -> list[BoxDataset]:
        return [
            cls(root, version, split=split)
            for version in _VERSIONS
            for split, name in (("train", "train"), ("test", "val"))
            if (root / _FOLDER.format(version, name)).is_dir()
        ]

    def list_split(self, split: str) -> Listing:
        name = "val" if split == "test" else "train"
        folder = self.root / _FOLDER.format(self.version, name)
        self.paths = require_match(folder, "*_pc.npz", self.layout)
        ids = [f"{name}/{path.name.removesuffix('_pc.npz')}" for path in self.paths]
        return Listing(ids, classes=CLASSES)

    def source(self, row: int) -> str:
        return str(self.paths[row])

    def _box_file(self, row: int) -> Path:
        return Path(self.source(row).removesuffix("_pc.npz") + "_bbox.npy")

    def box_source(self, row: int, box: int) -> str:
        return f"Row {box + 1} of {self._box_file(row)}"

    def read_points(self, row: int) -> PointCloud:
        table = read_npz(self.paths[row], ("pc",))[0].get("pc")
        if table is None or table.shape[1:] != (6,):
            raise PcsslError(
                f"{self.paths[row]} has no array 'pc' of the shape [points, 6]. Convert it again."
            )
        cloud = PointCloud.from_array(table, self.source(row))
        colors = np.nan_to_num(cloud.fields["extra"].astype(np.float32))
        return PointCloud(cloud.points, {"color": colors})

    def read_boxes(self, row: int) -> Boxes:
        """The files hold half sizes, and a heading that runs clockwise."""
        table = load_box_table(self._box_file(row), 8)
        for box, (*values, label) in enumerate(table.tolist()):
            check_box(values, self.box_source(row, box))
            if label not in range(len(CLASSES)):
                raise PcsslError(
                    f"{self.box_source(row, box)} has the class {label:g}, and there are "
                    f"{len(CLASSES)}, counted from 0. Convert the frame again."
                )
        return Boxes.of(table[:, :7] * [1, 1, 1, 2, 2, 2, -1], table[:, 7])
