"""SemanticKITTI (Behley et al., 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.label_files import SWEEPS, label_paths
from pcssl.registry import DATASETS
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..base import Listing, held_out_groups
from ..folder.parsing import ScanParser, parse_files
from ..layout import matching, report_missing, report_unreadable, require_root
from ..scenes.base import SceneDataset
from ..scenes.facts import SceneStats
from ..scenes.scans import ScanReader

# The codes that count as each class. Predictions are written in the first. From 252 on, they are
# of things that move.
CLASSES = {
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}
_PLACES = {code: place for place, codes in enumerate(CLASSES.values()) for code in codes}
_PLACES |= dict.fromkeys((0, 1, 52, 99), -1)  # unlabeled, outlier, other structure and object
_SEQUENCES = {"train": (0, 1, 2, 3, 4, 5, 6, 7, 9, 10), "test": (8,)}
_LAYOUT = "sequences/<00 to 10>/velodyne/<frame>.bin, each with labels/<frame>.label"


@dataclass(frozen=True)
class SweepParser(ScanParser):
    """Gives each point the place of its class in `CLASSES`, and its instance."""

    def labelled(self, source: PointCloud, path: Path) -> tuple[PointCloud, str | None]:
        codes, inverse = np.unique(source.fields[POINT_LABELS], return_inverse=True)
        if unknown := set(codes.tolist()) - _PLACES.keys():
            raise PcsslError(
                f"{self.label_file(path)} has the label {min(unknown)}, which is not one of "
                "SemanticKITTI's. For other classes, use semantic_segmentation/folder."
            )
        labels = np.array([_PLACES[code] for code in codes.tolist()], np.int32)[inverse]
        fields = {POINT_LABELS: labels, INSTANCES: source.fields[INSTANCES]}
        return self.reader.inputs(source, path).with_fields(**fields), POINT_LABELS


@DATASETS.register_module()
class SemanticKITTI(SceneDataset):
    """SemanticKITTI's single sweeps, in 19 classes.

    The split `test` is the benchmark's validation split, sequence 08.

    Args:
        root: The folder `sequences`, or one that holds it or `dataset/sequences`.
        skip_missing: Go on without the sequences and the files of labels that are absent.
    """

    is_in_metres = True
    codes = tuple(codes[0] for codes in CLASSES.values())
    stuff = tuple(CLASSES)[8:]
    sample_name = "sweep"

    def __init__(self, root: str | Path, skip_missing: bool = False, **inherited: Any) -> None:
        root = require_root(root, _LAYOUT).absolute()
        folders = (root / "dataset/sequences", root / "sequences")
        self.root = next((folder for folder in folders if folder.is_dir()), root)
        self.parser, self.skip_missing = SweepParser(ScanReader()), skip_missing
        super().__init__(**inherited)

    def list_split(self, split: str) -> Listing:
        folders = [f"{number:02}/{SWEEPS}" for number in _SEQUENCES[split]]
        sweeps = {folder: matching(self.root / folder, "*.bin") for folder in folders}
        absent = [folder for folder in folders if not sweeps[folder]]
        report_missing(self.root, absent, len(folders), _LAYOUT, self.skip_missing)
        labels = {path: label_paths(path)[0] for paths in sweeps.values() for path in paths}
        self.paths = [path for path, file in labels.items() if file.exists()]
        lacking = sorted(labels.keys() - set(self.paths))
        absent = [labels[path].relative_to(self.root).as_posix() for path in lacking]
        report_missing(self.root, absent, len(labels), _LAYOUT, self.skip_missing)
        sequences = [path.parts[-3] for path in self.paths]
        return Listing(
            [f"{path.parts[-3]}/{path.stem}" for path in self.paths],
            classes=list(CLASSES),
            held_out=held_out_groups(sequences, "val sequences"),
        )

    def source(self, row: int) -> str:
        return str(self.paths[row])

    def read(self, row: int) -> PointCloud:
        path = self.paths[row]
        return self.parser.labelled(self.parser.source(path), path)[0]

    def facts(self) -> Iterator[tuple[str, SceneStats]]:
        """The cache keeps them, so that only the first run reads every sweep beforehand."""
        if new := [row for row in self.rows.tolist() if row not in self._stats]:
            paths = [self.paths[row] for row in new]
            bad = {}
            for row, info in zip(new, parse_files(paths, self.parser), strict=True):
                if isinstance(info, str):
                    bad[self.source(row)] = info
                elif info.stats is not None:
                    self._stats[row] = info.stats
            report_unreadable(self.root, bad, len(new), skip_bad=False)
        return super().facts()
