"""A folder of scans with a file of boxes each."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import compress
from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from torch import Tensor

from pcssl.errors import PcsslError, some, suggest
from pcssl.io.box_files import BoxRow
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.runtime.progress import logger
from pcssl.structures import Boxes

from ..base import Listing
from ..boxes.base import BoxDataset
from ..reuse import reused
from ..transforms.boxes import counts_in
from ..transforms.frames import boxes_to_z_up
from .base import SplitFolder
from .labels import BoxLabels
from .parts import Part
from .scans import ScanFolder, units_of


@DATASETS.register_module()
class BoxFolder(ScanFolder, BoxDataset):
    """Your own scans of any size. The boxes of `a.ply` are in `a.boxes.csv`, `.txt` or `.json`.

    They are in the scan's own coordinates. It also has the settings of `ScanFolder`.

    Args:
        classes: The names that boxes may have. By default all that occur.
    """

    label_reader = BoxLabels()

    def __init__(self, classes: Sequence[str | int] | None = None, **inherited: Any) -> None:
        self._allowed = None if classes is None else [str(name) for name in classes]
        self._boxes_by_part: dict[Part, tuple[list[BoxRow], Boxes]] = {}
        inherited.update(labelled=True, with_unlabelled=False)  # a detector needs boxes
        super().__init__(**inherited)

    def open(self) -> SplitFolder:
        self.reader = replace(self.reader, reads_labels=False)
        return super().open()

    def list_split(self, split: str) -> Listing:
        rows = [row for file in self.folder.index.files for row in file.label or ()]
        self.classes = _classes_of(rows, self._allowed)
        if not self.classes:
            raise PcsslError(f"The box files in {self.settings} are all empty. Add their boxes.")
        return replace(super().list_split(split), classes=self.classes)

    def with_every_scan(self) -> "BoxFolder":
        """All labelled scans of every split, uncut."""
        parts = [Part(file) for file in self.folder.index.files if file.is_labelled]
        every = copy(self)
        every.parts_listed, every.items, every._boxes = parts, [(part, None) for part in parts], {}
        every.rows, every.ids = np.arange(len(parts)), [part.title for part in parts]
        return every

    def _as_boxes(self, part: Part, rows: Sequence[BoxRow]) -> Boxes:
        labels = [self.classes.index(row.label) for row in rows]
        boxes = Boxes.of([row.values for row in rows], labels)
        boxes = boxes_to_z_up(boxes, self.reader.up_axis_of(part.file.path))
        if (units := units_of(part.file)) is None:
            return boxes
        scale = torch.from_numpy(units.scale)
        return boxes.changed(boxes.centers * scale, boxes.sizes * scale)

    def _point_counts(self, part: Part) -> dict[str, np.ndarray]:
        """The number of points in each box: in the `whole` scan, and in the `part`."""
        boxes = self._as_boxes(part, part.file.label)

        def count() -> dict[str, np.ndarray]:
            whole = part.file.cloud()
            return {
                name: counts_in(boxes, torch.from_numpy(cloud.points)).numpy()
                for name, cloud in (("whole", whole), ("part", part.cut(whole)))
            }

        return cached_arrays(fingerprint(part.key, boxes.values), count)

    def _boxes_of(self, part: Part) -> tuple[list[BoxRow], Boxes]:
        """Part of a scan has the boxes of which it holds most points."""
        if part not in self._boxes_by_part:
            rows = list(part.file.label)
            if not part.is_whole:
                counts = self._point_counts(part)
                rows = list(compress(rows, 2 * counts["part"] > counts["whole"]))
            self._boxes_by_part[part] = rows, self._as_boxes(part, rows)
        return self._boxes_by_part[part]

    def _box_indices(self, row: int) -> Tensor:
        """Into its part's boxes. A piece has those whose centre lies in it."""
        part, piece = self.items[row]
        centers = self._boxes_of(part)[1].centers[:, :2]
        if piece is None:
            return torch.arange(len(centers))
        middle = torch.from_numpy(self.pieces(part)["centers"][piece])
        return ((centers - middle).abs() <= self.window.reach).all(dim=1).nonzero()[:, 0]

    def read_boxes(self, row: int) -> Boxes:
        return self._boxes_of(self.part_at(row))[1][self._box_indices(row)]

    def box_source(self, row: int, box: int) -> str:
        return self._boxes_of(self.part_at(row))[0][int(self._box_indices(row)[box])].where

    def require_points_in_boxes(self) -> None:
        keys = [part.file.info.key for part in self.parts_listed]
        reused((self.split, keys), self._report_empty_boxes)

    def _report_empty_boxes(self) -> None:
        counts = [
            (row.where, count)
            for part in self.parts_listed
            for row, count in zip(part.file.label, self._point_counts(part)["whole"], strict=True)
        ]
        empty = [where for where, count in counts if not count]
        summary = f"{len(empty)} of {len(counts)} boxes hold no point ({some(empty, 2)})."
        if 2 * len(empty) > max(2, len(counts)):
            raise PcsslError(
                f"{summary} Give centres and full sizes in the scan's own coordinates, and look at "
                f"them by pcssl inspect {self.settings}"
            )
        if empty:
            logger.warning(f"Warning: {summary} They cannot be learned or found.")

    def checksums(self) -> list[str]:
        labels = {part: repr([row[1:] for row in part.file.label]) for part in self.parts_listed}
        return [
            fingerprint(of_points, labels[self.part_at(row)])[:16]
            for row, of_points in zip(self.rows.tolist(), super().checksums(), strict=True)
        ]


def _classes_of(rows: Sequence[BoxRow], allowed: Sequence[str] | None) -> list[str]:
    firsts: dict[str, BoxRow] = {}
    for row in rows:
        if allowed is not None and row.label not in allowed:
            raise PcsslError(
                f"{row.where} has the class {row.label!r}, which dataset.classes lacks. "
                f"{suggest(row.label, allowed)}"
            )
        first = firsts.setdefault(normalize("NFKC", row.label).casefold(), row)
        if first.label != row.label:
            raise PcsslError(
                f"{row.where} has the class {row.label!r}, which differs only in letter case or "
                f"form from {first.label!r} ({first.where}). Spell them alike."
            )
    return list(dict.fromkeys(allowed or sorted(row.label for row in firsts.values())))
