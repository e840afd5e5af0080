"""ScanNet's objects, in boxes along the axes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.boxes import check_box, load_box_table
from pcssl.registry import DATASETS
from pcssl.structures import INSTANCES, POINT_LABELS, Boxes, PointCloud

from ..base import Listing
from ..scenes.scannet import CLASSES, ScanNet
from .base import BoxDataset

_STUFF = 2  # wall and floor come first
_IDS = list(CLASSES)[_STUFF:]
_THINNEST = 1e-3


@DATASETS.register_module()
class ScanNetBoxes(BoxDataset, ScanNet):
    """ScanNet's 18 classes besides wall and floor, as axis-aligned boxes.

    In the raw form, each box is the bounding box of an instance.
    """

    forms = ("raw", "votenet")  # Pointcept's scans are not axis-aligned

    @classmethod
    def found_in(cls, root: Path) -> list[BoxDataset]:
        try:
            return [cls(root=root, test_rooms=())]
        except PcsslError:
            return []

    def list_split(self, split: str) -> Listing:
        return replace(super().list_split(split), classes=[CLASSES[code] for code in _IDS])

    def read_points(self, row: int) -> PointCloud:
        cloud = ScanNet.read(self, row)
        fields = {k: v for k, v in cloud.fields.items() if k not in (POINT_LABELS, INSTANCES)}
        return replace(cloud, fields=fields)

    def _box_file(self, row: int) -> Path:
        return self.paths[self.names[row]].with_name(f"{self.names[row]}_bbox.npy")

    def box_source(self, row: int, box: int) -> str:
        if self.form == "raw":
            return super().box_source(row, box)
        return f"Row {box + 1} of {self._box_file(row)}"

    def read_boxes(self, row: int) -> Boxes:
        if self.form == "raw":
            return _around_instances(ScanNet.read(self, row))
        table = load_box_table(self._box_file(row), 7)
        for box, (*values, code) in enumerate(table.tolist()):
            check_box(values, self.box_source(row, box))
            if code not in _IDS:
                raise PcsslError(
                    f"{self.box_source(row, box)} has the class {code:g}, which is none of the 18 "
                    "NYU40 ids. Convert the scan again."
                )
        return Boxes.of(np.pad(table[:, :6], [(0, 0), (0, 1)]), [*map(_IDS.index, table[:, 6])])


def _around_instances(cloud: PointCloud) -> Boxes:
    labels, instances = cloud.fields[POINT_LABELS], cloud.fields[INSTANCES]
    values, box_labels = [], []
    for instance in np.unique(instances[(labels >= _STUFF) & (instances >= 0)]):
        rows = np.flatnonzero(instances == instance)
        low, high = cloud.points[rows].min(axis=0), cloud.points[rows].max(axis=0)
        values.append([*(low + high) / 2, *(high - low).clip(min=_THINNEST), 0])
        box_labels.append(labels[rows[0]] - _STUFF)
    return Boxes.of(values, box_labels)
