"""ShapeNetPart, as text or HDF5."""

from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.listings import read_json_list, read_table
from pcssl.registry import DATASETS
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import Listing, PointDataset
from ..layout import listed_files, matching, require_file, require_root, stack_files
from .stores import ParsedFiles, Reader, Stacks

# Each category's synset and its number of parts, in the order in which both are numbered.
_CATEGORIES = {
    "Airplane": ("02691156", 4),
    "Bag": ("02773838", 2),
    "Cap": ("02954340", 2),
    "Car": ("02958343", 4),
    "Chair": ("03001627", 4),
    "Earphone": ("03261776", 3),
    "Guitar": ("03467517", 3),
    "Knife": ("03624134", 2),
    "Lamp": ("03636649", 4),
    "Laptop": ("03642806", 2),
    "Motorbike": ("03790512", 6),
    "Mug": ("03797390", 2),
    "Pistol": ("03948459", 3),
    "Rocket": ("04099429", 3),
    "Skateboard": ("04225987", 3),
    "Table": ("04379243", 3),
}
CATEGORIES = list(_CATEGORIES)
PARTS = [
    list(range(*span))
    for span in pairwise(accumulate((count for _, count in _CATEGORIES.values()), initial=0))
]
_SYNSETS = [synset for synset, _ in _CATEGORIES.values()]

_TEXT = "train_test_split/shuffled_{train,val,test}_file_list.json and <synset>/<id>.txt"
_HDF5 = "*{train,val,test}*.h5"


@DATASETS.register_module()
class ShapeNetPart(PointDataset):
    """Shapes of 16 categories with 50 parts, as text or HDF5.

    `train` is the official train and val together, `fit` the former and `val` the latter.

    Args:
        root: The folder of the download. Its layout is detected.
        skip_missing: Skip the shapes that a split lists but the folder lacks.
        up_axis: The files' up axis, "y" or "z".
    """

    parts = PARTS
    _read: Reader

    def __init__(
        self, root: str | Path, skip_missing: bool = False, up_axis: str = "y", **inherited: Any
    ) -> None:
        self.root, self.skip_missing = require_root(root, f"{_TEXT}; or {_HDF5}"), skip_missing
        super().__init__(up_axis=up_axis, **inherited)

    def list_split(self, split: str) -> Listing:
        official = ("train", "val") if split == "train" else ("test",)
        if not matching(self.root, "*.h5"):
            self.listing = self._text(official)
            return self.listing
        paths = []
        for name in official:
            listing = self.root / f"{name}_hdf5_file_list.txt"
            paths += stack_files(listing, f"*{name}*.h5", _HDF5, self.skip_missing)
        self._read = stacks = Stacks(paths, len(CATEGORIES), "pid")
        held_out = np.array(["val" in name for name in stacks.ids], bool)
        self.listing = Listing(stacks.ids, stacks.labels, CATEGORIES, held_out)
        return self.listing

    def _text(self, official: tuple[str, ...]) -> Listing:
        lists = {name: self._listed(name) for name in official}
        listed = [name for names in lists.values() for name in names]
        names = listed_files(self.root, listed, _TEXT, self.skip_missing)
        self._read = ParsedFiles([self.root / name for name in names], _parse_parts)
        labels = np.array([_SYNSETS.index(name.partition("/")[0]) for name in names], np.int64)
        ids = [name.removesuffix(".txt") for name in names]
        return Listing(ids, labels, CATEGORIES, np.isin(names, lists.get("val", [])))

    def _listed(self, official: str) -> list[str]:
        path = self.root / "train_test_split" / f"shuffled_{official}_file_list.json"
        entries = [
            name.split("/")[-2:]
            for name in read_json_list(require_file(path, f"{_TEXT}; or {_HDF5}"))
        ]
        for entry in entries:
            if len(entry) < 2 or entry[0] not in _SYNSETS:
                raise PcsslError(
                    f"{path} lists {'/'.join(entry)!r}, which is in none of the 16 categories. "
                    "List shapes as shape_data/<synset>/<id>."
                )
        return [f"{synset}/{name}.txt" for synset, name in entries]

    def read(self, row: int) -> PointCloud:
        assert self.listing.labels is not None
        cloud, category = self._read(row), self.listing.labels[row]
        labels, parts = cloud.fields[POINT_LABELS], PARTS[category]
        if (wrong := labels[~np.isin(labels, parts)]).size:
            raise PcsslError(
                f"The shape {self.listing.ids[row]} in {self.root} has the part {wrong[0]:g}, "
                f"but a {CATEGORIES[category]} has the parts {parts[0]} to {parts[-1]}. Use the "
                "release in which parts are numbered from 0 to 49."
            )
        return cloud


def _parse_parts(path: Path) -> np.ndarray:
    return read_table(path, 7)
