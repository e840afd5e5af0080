"""ScanObjectNN."""

from pathlib import Path
from typing import Any

from pcssl.errors import require_choice
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

from ..base import Listing, PointDataset
from ..layout import require_file, require_root
from .stores import Stacks

SCANOBJECTNN = """
bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet
""".split()  # noqa: SIM905

_VARIANTS = {
    "OBJ-BG": ("main_split", "objectdataset.h5"),
    "OBJ-ONLY": ("main_split_nobg", "objectdataset.h5"),
    "PB-T50-RS": ("main_split", "objectdataset_augmentedrot_scale75.h5"),
}


@DATASETS.register_module()
class ScanObjectNN(PointDataset):
    """Scanned objects of 15 classes, as OBJ-BG, OBJ-ONLY or PB-T50-RS.

    Args:
        root: The folder that holds `main_split/` and `main_split_nobg/`.
        variant: "OBJ-BG" (with background), "OBJ-ONLY" (without) or "PB-T50-RS" (perturbed).
        up_axis: The files' up axis, "y" or "z".
    """

    def __init__(
        self, root: str | Path, variant: str = "PB-T50-RS", up_axis: str = "y", **inherited: Any
    ) -> None:
        require_choice("dataset.variant", variant, _VARIANTS)
        folder, self.name = _VARIANTS[variant]
        self.variant, self.layout = variant, f"{folder}/{{training,test}}_{self.name}"
        self.folder = require_root(root, self.layout) / folder
        super().__init__(up_axis=up_axis, **inherited)

    def list_split(self, split: str) -> Listing:
        path = self.folder / f"{'training' if split == 'train' else split}_{self.name}"
        renamed = self.folder / f"{split}.h5"  # in CrossPoint's copy
        if self.variant == "OBJ-BG" and not path.exists() and renamed.exists():
            path = renamed
        self.stacks = Stacks([require_file(path, self.layout)], len(SCANOBJECTNN))
        return Listing(self.stacks.ids, self.stacks.labels, SCANOBJECTNN)

    def read(self, row: int) -> PointCloud:
        return self.stacks(row)
