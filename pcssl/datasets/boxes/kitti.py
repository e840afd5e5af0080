"""KITTI's benchmark of 3D objects (Geiger et al., 2012)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.io.kitti import Calibration, Labels
from pcssl.io.listings import read_words
from pcssl.io.raw_rows import KITTI_COLUMNS
from pcssl.registry import DATASETS
from pcssl.runtime.progress import logger
from pcssl.structures import Boxes, PointCloud

from ..base import Listing
from ..layout import listed_files, require_file, require_match, require_root
from .base import BoxDataset

CLASSES = ["Car", "Pedestrian", "Cyclist"]
_LAYOUT = "training/ with velodyne/, calib/ and label_2/, and ImageSets/"
_MAX_FRAMES_WITHOUT_LISTS = 50


@DATASETS.register_module()
class KITTI(BoxDataset):
    """KITTI's 3D object benchmark, cropped to the camera's view. `test` is KITTI's `val`.

    Without `ImageSets`, a sample of at most 50 frames is scored on its last third.

    Args:
        root: The folder that holds `training/` and `ImageSets/`.
        test_frames: Score these frames and train on all others, instead of using `ImageSets`.
        skip_missing: Skip the frames that a split lists but the folder lacks.
    """

    is_in_metres = True

    def __init__(
        self,
        root: str | Path,
        test_frames: Sequence[int] | None = None,
        skip_missing: bool = False,
        **inherited: Any,
    ) -> None:
        self.root = require_root(root, _LAYOUT)
        self.test_frames, self.skip_missing = test_frames, skip_missing
        super().__init__(**inherited)

    @classmethod
    def found_in(cls, root: Path) -> list[BoxDataset]:
        return [cls(root, test_frames=())] if (root / "training/velodyne").is_dir() else []

    def list_split(self, split: str) -> Listing:
        folder, lists = self.root / "training/velodyne", self.root / "ImageSets"
        names = [path.stem for path in require_match(folder, "*.bin", _LAYOUT)]
        if self.test_frames is not None:
            scored = {f"{frame:06d}" for frame in self.test_frames}
            if absent := scored - set(names):
                raise PcsslError(f"{folder} has no frame {min(absent)}. Mend dataset.test_frames.")
        elif lists.is_dir():
            listing = require_file(lists / f"{'val' if split == 'test' else 'train'}.txt", _LAYOUT)
            files = [f"{name}.bin" for name in read_words(listing)]
            names = [name[:-4] for name in listed_files(folder, files, _LAYOUT, self.skip_missing)]
            scored = set(names if split == "test" else ())
        elif len(names) > _MAX_FRAMES_WITHOUT_LISTS:
            raise PcsslError(
                f"{self.root} has no ImageSets, and any other split would put frames of one drive "
                "on both sides. Add train.txt and val.txt there, as OpenPCDet has them."
            )
        else:
            scored = set(names[2 * len(names) // 3 :])
            if split == "test":
                logger.info(f"{self.root} has no ImageSets, so its last {len(scored)} are scored.")
        self.names = [name for name in names if (name in scored) == (split == "test")]
        return Listing(self.names, classes=CLASSES)

    def _path(self, folder: str, row: int) -> Path:
        suffix = "bin" if folder == "velodyne" else "txt"
        return self.root / "training" / folder / f"{self.names[row]}.{suffix}"

    def source(self, row: int) -> str:
        return str(self._path("velodyne", row))

    def labels_of(self, row: int) -> Labels:
        return Labels.read(self._path("label_2", row))

    def calibration(self, row: int) -> Calibration:
        if not (path := self._path("calib", row)).exists():
            lines = self.labels_of(row).lines
            user = f"Line {lines[0]} of {self._path('label_2', row)}" if lines else self.source(row)
            raise PcsslError(
                f"{user} needs the calibration {path}, which does not exist. Fetch it."
            )
        return Calibration.read(path)

    def box_source(self, row: int, box: int) -> str:
        labels = self.labels_of(row)
        lines = np.array(labels.lines)[np.isin(labels.types, CLASSES)]
        return f"Line {lines[box]} of {self._path('label_2', row)}"

    def read_points(self, row: int) -> PointCloud:
        cloud = io.read(self._path("velodyne", row), KITTI_COLUMNS)
        if not len(rows := self.calibration(row).labelled_part(cloud.points)):
            raise PcsslError(
                f"By {self._path('calib', row)}, the camera sees no point of {self.source(row)}. "
                "Fetch both again."
            )
        return cloud.select(rows)

    def read_boxes(self, row: int) -> Boxes:
        labels = self.labels_of(row)
        rows = [index for index, name in enumerate(labels.types) if name in CLASSES]
        values = self.calibration(row).to_lidar(labels.in_camera[rows])
        return Boxes.of(values, [CLASSES.index(labels.types[index]) for index in rows])
