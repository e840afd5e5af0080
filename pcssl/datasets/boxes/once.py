"""ONCE (Mao et al., 2021)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError, require_choice, suggest
from pcssl.io.boxes import check_box
from pcssl.io.faults import reading
from pcssl.io.listings import read_words
from pcssl.io.raw_rows import KITTI_COLUMNS
from pcssl.registry import DATASETS
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.files import read_json
from pcssl.structures import Boxes, PointCloud

from ..base import Listing, held_out_groups
from ..layout import listed_files, matching, report_missing, require_file, require_root
from ..scenes.base import SceneDataset
from ..scenes.facts import SceneStats
from ..subsets import limited
from .base import BoxDataset

CLASSES = ["Car", "Bus", "Truck", "Pedestrian", "Cyclist"]
_LAYOUT = "ImageSets/, and data/<sequence>/ with lidar_roof/ and <sequence>.json"
_RAW = ("raw_small", "raw_medium", "raw_large")
_USUAL_RANGE = (-75.2, -75.2, -5), (75.2, 75.2, 3)
_SPOT_CHECKS = 64


class _Frame(NamedTuple):
    sequence: str
    name: str
    annotations: Any = None

    @property
    def file(self) -> str:
        return f"{self.sequence}/lidar_roof/{self.name}.bin"


@DATASETS.register_module()
class ONCE(BoxDataset):
    """The labelled LiDAR frames of ONCE. The split `test` is ONCE's `val`.

    Args:
        root: The folder that holds `ImageSets/` and `data/`.
        raw: For pre-training, replace `train` by the unlabelled frames of `raw_small`, `raw_medium`
            or `raw_large`. Only a few of those are checked before training.
        skip_missing: Skip the sequences and frames that a split lists but the folder lacks.
    """

    is_in_metres = True

    def __init__(
        self, root: str | Path, raw: str | None = None, skip_missing: bool = False, **inherited: Any
    ) -> None:
        if raw is not None:
            require_choice("dataset.raw", raw, _RAW)
        self.root, self.raw, self.skip_missing = require_root(root, _LAYOUT), raw, skip_missing
        self.folder = self.root / "data"
        super().__init__(**inherited)

    @classmethod
    def found_in(cls, root: Path) -> list[BoxDataset]:
        present = {path.parent.name for path in root.glob("data/*/lidar_roof")}
        lists = {"train": root / "ImageSets/train.txt", "test": root / "ImageSets/val.txt"}
        return [
            cls(root, skip_missing=True, split=split)
            for split, path in lists.items()
            if present and path.is_file() and present.intersection(read_words(path))
        ]

    def list_split(self, split: str) -> Listing:
        self.raw = self.raw if split == "train" else None
        name = self.raw or ("val" if split == "test" else "train")
        listed = read_words(require_file(self.root / "ImageSets" / f"{name}.txt", _LAYOUT))
        by_sequence = {sequence: list(self._frames(sequence)) for sequence in sorted(set(listed))}
        missing = [name for name in by_sequence if not (self.folder / name / "lidar_roof").is_dir()]
        report_missing(self.folder, missing, len(by_sequence), _LAYOUT, self.skip_missing)
        frames = {frame.file: frame for drive in by_sequence.values() for frame in drive}
        files = (
            frames if self.raw else listed_files(self.folder, [*frames], _LAYOUT, self.skip_missing)
        )
        self.frames = [frames[file] for file in files]
        held_out = held_out_groups([frame.sequence for frame in self.frames], "val sequences")
        ids = [f"{frame.sequence}/{frame.name}" for frame in self.frames]
        return Listing(ids, classes=CLASSES, held_out=held_out)

    def _frames(self, sequence: str) -> Iterator[_Frame]:
        sweeps = self.folder / sequence / "lidar_roof"
        if self.raw or not sweeps.is_dir():
            yield from (_Frame(sequence, path.stem) for path in matching(sweeps, "*.bin"))
            return
        with reading(path := self._description(sequence), "a sequence of ONCE"):
            for frame in read_json(path)["frames"]:
                if "annos" in frame:
                    yield _Frame(sequence, str(frame["frame_id"]), frame["annos"])

    def _description(self, sequence: str) -> Path:
        return self.folder / sequence / f"{sequence}.json"

    def source(self, row: int) -> str:
        return str(self.folder / self.frames[row].file)

    def box_source(self, row: int, box: int) -> str:
        frame = self.frames[row]
        return f"Box {box + 1} of the frame {frame.name} in {self._description(frame.sequence)}"

    def read_points(self, row: int) -> PointCloud:
        cloud, (low, high) = io.read(self.source(row), KITTI_COLUMNS), _USUAL_RANGE
        if not (near := ((cloud.points >= low) & (cloud.points <= high)).all(axis=1)).any():
            raise PcsslError(f"{self.source(row)} has no point near the sensor. Fetch it again.")
        return cloud.select(np.flatnonzero(near))

    def read_boxes(self, row: int) -> Boxes | None:
        if (frame := self.frames[row]).annotations is None:
            return None
        with reading(self._description(frame.sequence), f"the boxes of the frame {frame.name}"):
            names = frame.annotations["names"]
            values = np.array(frame.annotations["boxes_3d"], float).reshape(len(names), 7)
        for box, name in enumerate(names):
            check_box(values[box].tolist(), where := self.box_source(row, box))
            if name not in CLASSES:
                raise PcsslError(
                    f"{where} has the unknown class {name!r}. {suggest(str(name), CLASSES)}"
                )
        return Boxes.of(values, [*map(CLASSES.index, names)])

    def facts(self) -> Iterator[tuple[str, SceneStats]]:
        return SceneDataset.facts(limited(self, _SPOT_CHECKS) if self.raw else self)

    def _read_all(self) -> list[tuple[bytes, str]]:
        if not self.raw:
            return super()._read_all()
        sizes = (Path(self.source(row)).stat().st_size for row in self.rows.tolist())
        marks = (fingerprint(name, str(size)) for name, size in zip(self.ids, sizes, strict=True))
        return [(bytes.fromhex(mark), mark[:16]) for mark in marks]
