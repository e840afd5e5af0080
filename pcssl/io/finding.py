"""Which files in a tree hold clouds."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import heappop, heappush
from pathlib import Path, PurePosixPath
from unicodedata import normalize
from zipfile import ZipFile

from pcssl.errors import PcsslError

from .array_folders import COORDINATES, MEMBERS
from .box_files import NAMED, box_columns
from .box_tools import SCAN_FOLDERS, is_tool_file
from .formats import READABLE
from .label_csv import SPLITS, is_predictions, is_sheet
from .label_files import SWEEPS, label_paths

LABELS = "labels.csv"
_SYSTEM = re.compile(
    r"\.|~\$|(__MACOSX|__pycache__|\$RECYCLE\.BIN|System Volume Information|@eaDir|lost\+found|"
    r"Thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)
_PROSE = re.compile(r"(read_?me|licen[cs]e)\b.*\.txt$", re.IGNORECASE)
# What a sequence of KITTI has beside its sweeps, under the suffixes of clouds.
_OF_SEQUENCE = re.compile(r"(.*/|)((calib|poses|times)\.txt|voxels/\d+\.bin)")


@dataclass(frozen=True)
class FolderContents:
    """A folder's files by kind. Paths are sorted, and relative to the folder."""

    clouds: list[str] = field(default_factory=list)
    sheets: list[str] = field(default_factory=list)  # lists of files and labels
    boxes: list[str] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)  # by suffix

    def describe_others(self) -> str:
        return ", ".join(f"{count} {suffix}" for suffix, count in self.others.most_common())

    def require_clouds(self, folder: Path) -> None:
        if not self.clouds:
            others = f", only {self.describe_others()}" if self.others else ""
            raise PcsslError(
                f"{folder} holds no cloud or mesh{others}. The formats are {', '.join(READABLE)}."
            )


def find_clouds(folder: Path) -> FolderContents:
    """Hidden and system files are passed over, and so are pcssl's own results."""
    contents, names = FolderContents(), _walk(folder)
    companions = companions_among(names)
    sequences = {name.rpartition(f"{SWEEPS}/")[0] for name in names if f"/{SWEEPS}/" in f"/{name}"}
    for name in (name for name in names if name not in companions):
        is_of_sequence = (match := _OF_SEQUENCE.fullmatch(name)) and match[1] in sequences
        base, suffix = name.rpartition("/")[2], os.path.splitext(name)[1].lower()
        if NAMED.search(base) or (suffix == ".json" and is_box_file(folder / name)):
            contents.boxes.append(name)
        elif suffix not in READABLE or _PROSE.match(base) or is_of_sequence:
            contents.others[suffix or "without a suffix"] += 1
        elif base.lower() == LABELS:
            contents.sheets.append(name)
        elif suffix not in (".csv", ".npz", ".bin"):
            contents.clouds.append(name)
        elif kind := _kind(folder / name):
            getattr(contents, kind).append(name)
    return contents


def companions_among(names: Sequence[str]) -> set[str]:
    """Those of the files that hold the labels or another field of one of the others."""
    companions: set[PurePosixPath] = set()
    for path in map(PurePosixPath, names):
        companions.update(map(path.with_name, MEMBERS) if path.name == COORDINATES else ())
        companions.update(label_paths(path))
    return set(map(str, companions)).intersection(names)


def scans_of(box_file: str) -> list[str]:
    """The paths that its scan may have, with or without the suffix, as `scan_names` gives them."""
    stem = NAMED.sub("", box_file) if NAMED.search(box_file) else os.path.splitext(box_file)[0]
    path = PurePosixPath(normalize("NFC", stem))
    if (scan_folder := SCAN_FOLDERS.get(path.parent.name)) is None:
        return [str(path)]
    return [str(path), str(path.parent.with_name(scan_folder) / path.name)]


def scan_names(scan: str) -> tuple[str, str]:
    return normalize("NFC", scan), normalize("NFC", os.path.splitext(scan)[0])


def box_files_beside(scan: Path) -> list[Path]:
    names = scan_names(scan.name)
    near = (path for path in sorted(scan.parent.iterdir()) if scans_of(path.name)[0] in names)
    return list(filter(is_box_file, near))


def is_box_file(path: Path) -> bool:
    return bool(NAMED.search(path.name)) or _kind(path) == "boxes"


def _kind(path: Path) -> str | None:
    """The list of `FolderContents` that the file belongs in, or None if it is passed over."""
    suffix = path.suffix.lower()
    with suppress(Exception):  # of any kind, on damaged bytes; reading the file will name it
        if suffix == ".json" and path.is_file() and is_tool_file(path):
            return "boxes"
        if suffix == ".bin" and path.with_suffix(".gltf").exists():
            return None
        if suffix == ".csv" and path.is_file() and (columns := box_columns(path)):
            return None if "file" in columns else "boxes"
        if suffix == ".csv" and path.is_file() and is_predictions(path):
            return None
        if suffix == ".csv" and path.is_file() and is_sheet(path):
            return "sheets"
        if suffix == ".npz" and path.is_file():
            with ZipFile(path) as archive:
                if "embeddings.npy" in archive.namelist():
                    return None
    return "clouds"


def _walk(root: Path) -> list[str]:
    """Every file, in order. Links are followed, and each folder is entered by one path only.

    That is a path through a split's name if there is one, since it carries a meaning, and else
    the path with the fewest links.
    """
    files: list[tuple[str, ...]] = []
    visited: set[str] = set()
    queue: list[tuple[bool, int, int, tuple[str, ...]]] = [(True, 0, 0, ())]
    while queue:
        lacks_split, links, depth, parts = heappop(queue)
        folder = os.path.join(root, *parts)
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        with os.scandir(folder) as entries:
            for entry in entries:
                if _SYSTEM.match(entry.name):
                    continue
                if not os.path.isdir(entry.path):
                    files.append((*parts, entry.name))
                    continue
                rank = lacks_split and entry.name.lower() not in SPLITS, links + entry.is_symlink()
                heappush(queue, (*rank, depth + 1, (*parts, entry.name)))
    return ["/".join(parts) for parts in sorted(files)]
