"""S3DIS (Armeni et al., 2016)."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.io.faults import reading
from pcssl.registry import DATASETS
from pcssl.runtime.cache import cached_arrays, file_fingerprint, fingerprint
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..base import Listing
from ..layout import matching, report_missing, require_match, require_root
from .arrays import read_pointcept, scene_of
from .base import SceneDataset

CLASSES = ["ceiling", "floor", "wall", "beam", "column", "window", "door"]
CLASSES += ["table", "chair", "sofa", "bookcase", "board", "clutter"]
_LAYOUT = "Area_1 to Area_6, with <room>/Annotations/*.txt or Pointcept's <room>/coord.npy"
_AREAS = range(1, 7)
_STRAY = re.compile(r"[^ -~\t]+")


@DATASETS.register_module()
class S3DIS(SceneDataset):
    """S3DIS's rooms in 13 classes, raw or in Pointcept's form.

    Args:
        root: The folder that holds `Area_1` to `Area_6`.
        test_area: The area that is scored. The others are trained on.
        fold: Counts from 0, and takes the place of `test_area`.
        skip_missing: Go on without the areas that are absent.
    """

    is_in_metres = True

    def __init__(
        self,
        root: str | Path,
        test_area: int = 5,
        fold: int | None = None,
        skip_missing: bool = False,
        **inherited: Any,
    ) -> None:
        self.root, self.skip_missing = require_root(root, _LAYOUT), skip_missing
        self.test_area = test_area if fold is None else fold + 1
        if self.test_area not in _AREAS:
            raise PcsslError(f"S3DIS has the areas 1 to 6, and no {self.test_area} to test on.")
        super().__init__(**inherited)

    def list_split(self, split: str) -> Listing:
        areas = [f"Area_{n}" for n in _AREAS if (n == self.test_area) == (split == "test")]
        rooms = {
            area: [path for path in matching(self.root / area, "*") if path.is_dir()]
            for area in areas
        }
        missing = [area for area in areas if not rooms[area]]
        report_missing(self.root, missing, len(areas), _LAYOUT, self.skip_missing)
        self.rooms = [path for paths in rooms.values() for path in paths]
        return Listing([f"{path.parent.name}/{path.name}" for path in self.rooms], classes=CLASSES)

    def source(self, row: int) -> str:
        return str(self.rooms[row])

    def read(self, row: int) -> PointCloud:
        room = self.rooms[row]
        if (room / "coord.npy").exists():
            return read_pointcept(room, len(CLASSES))
        paths = require_match(room, "Annotations/*.txt", _LAYOUT)
        key = fingerprint("S3DIS", *map(file_fingerprint, paths))
        arrays = cached_arrays(key, partial(_convert, paths))
        return scene_of(arrays.pop("points"), arrays, room, len(CLASSES))


def _convert(paths: list[Path]) -> dict[str, np.ndarray]:
    tables = [read_annotation(path) for path in paths]
    names = [path.stem.partition("_")[0] for path in paths]
    labels = [CLASSES.index(name if name in CLASSES else "clutter") for name in names]
    points, colors = np.hsplit(np.concatenate(tables), 2)
    counts = [len(table) for table in tables]
    return {
        "points": points,
        "color": colors.clip(0, 255).astype(np.uint8),
        POINT_LABELS: np.repeat(labels, counts).astype(np.int16),
        INSTANCES: np.repeat(range(len(paths)), counts).astype(np.int16),
    }


def read_annotation(path: Path) -> np.ndarray:
    """`[N, 6]`. In the release, stray characters stand for a space, or within a number."""
    with reading(path, "rows of x, y, z, red, green and blue"):
        text = path.read_text("utf-8-sig", "replace")
        lines = [line for line in text.split("\n") if line.strip()]
        for number, line in enumerate(lines):
            if not (line.isascii() and line.isprintable()):
                spaced = _STRAY.sub(" ", line)
                lines[number] = spaced if len(spaced.split()) == 6 else _STRAY.sub("", line)
        if not lines:
            raise ValueError("it is empty")
        table = np.loadtxt(lines, ndmin=2)
        if table.shape[1] != 6:
            raise ValueError(f"it has {table.shape[1]} columns")
        return table
