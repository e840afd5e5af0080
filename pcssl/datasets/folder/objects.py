"""A folder with one object in each file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcssl.errors import require_choice
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

from ..base import Listing
from ..objects import ObjectReader
from ..transforms import Preprocessing, TransformConfigs
from .base import FolderBase, FolderSettings, open_folder
from .labels import ClassLabels, NumberLabels, likely_object_labels
from .parsing import ObjectParser

_LABEL_READERS = {"class": ClassLabels(), "number": NumberLabels()}


@DATASETS.register_module()
class FolderDataset(FolderBase):
    """Your own files, one object in each: any tree, class subfolders, or a CSV of labels.

    Args:
        root: A folder, a CSV of labels at the top of one, or a list of these.
        split: `train` or `test`; or `fit` and `val`, which divide `train`.
        preprocessing: Configs of the transforms that each cloud passes.
        up_axis: Of the files. By default z, or y in a format that prescribes it.
        columns: The name of each column, for the files that do not name their own.
        labelled: Labels are required, and plain subfolders are classes. If false, only a CSV or
            the subfolders of `train` and `test` give labels.
        with_unlabelled: Take the files without a label too, and give no labels.
        test_share: The share that is held out if no split is given. None holds out every cloud.
        split_seed: The seed of that draw.
        learned_by: A checkpoint. The clouds whose labels it has learned are never held out.
        skip_bad: Go on without the files that cannot be read.
        label_type: `class`, or `number` for targets from the CSV's column `value` or `label`. By
            default `class`, but numbers are recognised if labels are not required.
    """

    def __init__(
        self,
        root: str | Path | Sequence[str | Path],
        split: str = "train",
        preprocessing: TransformConfigs = (),
        up_axis: str | None = None,
        columns: str | Sequence[str] | None = None,
        labelled: bool = True,
        with_unlabelled: bool = False,
        test_share: float | None = 0.2,
        split_seed: int = 0,
        learned_by: str | Path | None = None,
        skip_bad: bool = False,
        label_type: str | None = None,
    ) -> None:
        self.settings = FolderSettings(root, labelled, test_share, split_seed, learned_by, skip_bad)
        parser = ObjectParser(ObjectReader.before(Preprocessing(preprocessing), up_axis, columns))
        if label_type is None and not labelled:
            self.folder = open_folder(self.settings, parser, likely_object_labels)
        else:
            require_choice("dataset.label_type", label_type or "class", _LABEL_READERS)
            self.folder = open_folder(self.settings, parser, _LABEL_READERS[label_type or "class"])
        self.split = split
        self.uses_labels = self.folder.index.has_labels and not with_unlabelled
        super().__init__(split, preprocessing)

    def list_split(self, split: str) -> Listing:
        parts, val = self.parts_of(self.split), []
        self.require_parts_in(self.split, parts)
        if self.split in ("fit", "val"):  # listed together, so that they number the classes alike
            val = self.parts_of("val")
            parts = self.parts_of("fit") + val
        self.parts_listed = parts = sorted(parts, key=lambda part: part.file.number)
        ids, labels = [part.file.name for part in parts], [part.file.label for part in parts]
        held_out = np.isin([part.file.number for part in parts], [part.file.number for part in val])
        if not self.uses_labels:
            return Listing(ids, held_out=held_out)
        if isinstance(self.folder.index.label_reader, NumberLabels):
            return Listing(ids, held_out=held_out, targets=np.array(labels))
        classes, numbers = np.unique(labels, return_inverse=True)
        return Listing(ids, numbers, classes.tolist(), held_out)

    def read(self, row: int) -> PointCloud:
        return self.part_at(row).cloud()

    def radii(self) -> list[float]:
        return [self.part_at(row).file.info.radius for row in self.rows.tolist()]

    def digests(self) -> list[bytes]:
        return [bytes.fromhex(self.part_at(row).file.info.digest) for row in self.rows.tolist()]

    def __str__(self) -> str:
        is_split = len(self.folder.splits["train"]) < len(self.folder.index.files)
        return super().__str__() if is_split else f"{len(self)} clouds"
