"""Semantic3D (Hackel et al., 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pcssl.errors import require_positive
from pcssl.io.columns import cloud_from_columns
from pcssl.io.label_files import read_label_file, require_count
from pcssl.io.large_text import read_thinned
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.structures import POINT_LABELS, PointCloud

from ..folder.parsing import ScanParser
from ..layout import require_file
from ..transforms import TransformConfigs
from .base import ScanBenchmark

CLASSES = ["man-made terrain", "natural terrain", "high vegetation", "low vegetation"]
CLASSES += ["buildings", "hard scape", "scanning artefacts", "cars"]
COLUMNS = ("x", "y", "z", "intensity", "red", "green", "blue")
_STATIONS = {
    "bildstein": (1, 3, 5),
    "domfountain": (1, 2, 3),
    "neugasse": (1,),
    "sg27": (1, 2, 4, 5, 9),
    "sg28": (4,),
    "untermaederbrunnen": (1, 3),
}
_FILES = {
    f"{site}_station{n}": [
        f"{site}_station{n}_{'' if site[:2] == 'sg' else 'xyz_'}intensity_rgb.txt"
    ]
    for site, stations in _STATIONS.items()
    for n in stations
}
# Neugasse's archive unpacks to a name without the site, which its labels do have.
_UNPACKED_NEUGASSE = "station1_xyz_intensity_rgb.txt"
_FILES["neugasse_station1"].append(_UNPACKED_NEUGASSE)
_LAYOUT = "the 15 training scans as <scan>.txt, each with its <scan>.labels"


@dataclass(frozen=True)
class ThinningParser(ScanParser):
    """Keeps each scan in the cache with one point in each cube of side `spacing`.

    The largest has 497 million points, so the text is read in chunks, and only once.
    """

    spacing: float

    def label_file(self, path: Path) -> Path:
        name = f"neugasse_{path.name}" if path.name == _UNPACKED_NEUGASSE else path.name
        return require_file(path.with_name(name).with_suffix(".labels"), _LAYOUT)

    def check(self, path: Path) -> None:
        """Without the limit on a file's size."""
        require_file(path, _LAYOUT)

    def source(self, path: Path) -> PointCloud:
        key = fingerprint("thinned", self.key(path))
        return cloud_from_columns(cached_arrays(key, partial(self._thinned, path)), path)

    def _thinned(self, path: Path) -> dict[str, np.ndarray]:
        codes = read_label_file(self.label_file(path))[POINT_LABELS]
        columns, rows, count = read_thinned(path, COLUMNS, self.spacing)
        require_count(path, count, self.label_file(path), len(codes))
        return columns | {POINT_LABELS: codes[rows]}


@DATASETS.register_module()
class Semantic3D(ScanBenchmark):
    """Semantic3D's 15 labelled scans, in 8 classes.

    Args:
        root: The folder of the unpacked scans and labels.
        test_scans: The scans that are scored, since the benchmark's test labels are withheld.
        spacing: In metres. One point of each such cube is learned or scored.
        skip_missing: Go on without the scans that are absent.
    """

    layout = _LAYOUT
    subfolder = "original_data"
    scan_files = _FILES
    code_names = CLASSES

    def __init__(
        self,
        root: str | Path,
        test_scans: str | Sequence[str] = ("bildstein_station3", "sg27_station2"),
        spacing: float = 0.01,
        skip_missing: bool = False,
        split: str = "train",
        preprocessing: TransformConfigs = (),
    ) -> None:
        require_positive(spacing=spacing)
        self.spacing = spacing
        super().__init__(
            root,
            test_scans,
            skip_missing,
            columns=COLUMNS,
            split=split,
            preprocessing=preprocessing,
        )

    def parser(self) -> ScanParser:
        return ThinningParser(self.reader, self.spacing)
