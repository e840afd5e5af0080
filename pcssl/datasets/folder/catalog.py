"""The files of a folder, with the labels and splits that its layout or its CSV gives them."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from unicodedata import normalize

from pcssl.errors import PcsslError, suggest
from pcssl.io.finding import LABELS, Found, find_clouds
from pcssl.io.label_csv import SPLITS, Row, read_labels
from pcssl.runtime.files import encoded

from ..layout import require_root


class Entry(NamedTuple):
    file: str  # relative to the root
    label: str = ""
    split: str = ""


@dataclass(frozen=True)
class Catalog:
    root: Path
    entries: list[Entry]
    found: Found

    def path(self, entry: Entry) -> str:
        return str(self.root.absolute() / entry.file)

    def only_labelled(self) -> "Catalog":
        return replace(self, entries=[entry for entry in self.entries if entry.label])


def read_catalog(data: str | Path, labelled: bool) -> Catalog:
    """`data` is a folder, or a CSV at the top of one.

    Args:
        labelled: Take subfolders for classes even without a `train` folder above or below them.
    """
    path = Path(data).expanduser()
    is_sheet = path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt")
    root = path.parent if is_sheet else require_root(path, "clouds or meshes, or a CSV of labels")
    found = find_clouds(root)
    found.require_clouds(root)
    sheet = path.name if is_sheet else next((n for n in found.sheets if n.lower() == LABELS), None)
    files = [name for name in found.clouds if name != sheet]
    if sheet is None:
        entries = list(_by_layout(root, files, labelled))
        _refuse_other_labels(root, found.sheets, entries)
    else:
        entries = _by_sheet(root / sheet, files)
    entries = [each._replace(label=_class_name(each.label)) for each in entries]
    spellings = defaultdict(set)
    for entry in entries:
        spellings[normalize("NFKC", entry.label).casefold()].add(entry.label)
    for names in spellings.values():
        if len(names) > 1:
            raise PcsslError(
                f"{path} has the classes {' and '.join(map(repr, sorted(names)))}, which differ "
                "only in letter case or width. Spell them alike, or further apart."
            )
    return Catalog(root, entries, found)


def _class_name(label: str) -> str:
    return normalize("NFC", encoded(label).decode().strip())


def _by_layout(root: Path, files: Sequence[str], labelled: bool) -> Iterator[Entry]:
    folders = [name.split("/")[:-1] for name in files]
    level = next((n for n in (0, 1) if _holds_splits(root, folders, n, labelled)), None)
    for name, parts in zip(files, folders, strict=True):
        if level is None:
            yield Entry(name, parts[0] if parts and labelled else "")
        elif len(parts) > level and (split := SPLITS.get(parts.pop(level).lower())):
            yield Entry(name, parts[0] if parts else "", split)
        else:
            yield Entry(name)


def _holds_splits(root: Path, folders: Sequence[Sequence[str]], level: int, labelled: bool) -> bool:
    splits = [SPLITS.get(parts[level].lower()) if parts[level:] else None for parts in folders]
    if "train" not in splits:  # then only a folder that is there to be scored
        return labelled and all(splits)
    if {"val", "test"} & set(splits) or all(splits):
        return True
    if level:
        return False
    # Among `car` and `bus`, `train` is a class, unless it holds classes itself.
    inner, others = (
        {tuple(parts[1:2]) for parts, split in zip(folders, splits, strict=True) if split == side}
        for side in ("train", None)
    )
    if len(inner) < 2 or () in inner:
        return False
    if labelled and inner & others:
        raise PcsslError(
            f"In {root}, train has subfolders like those beside it, and may be a split or a class. "
            "Call the other splits val and test, or give the labels in a CSV."
        )
    return not inner & others


def _refuse_other_labels(root: Path, sheets: Sequence[str], entries: Sequence[Entry]) -> None:
    """Subfolders may be mere batches, with the true labels in a CSV of any name."""
    labels = {entry.file: _class_name(entry.label) for entry in entries if entry.label}
    for sheet in (name for name in sheets if labels and "/" not in name):
        try:
            listed = _by_sheet(root / sheet, list(labels))
        except PcsslError:
            continue
        if any(e.label and _class_name(e.label) != labels.get(e.file, e.label) for e in listed):
            raise PcsslError(
                f"{root / sheet} labels files otherwise than their subfolders do. Pass that CSV in "
                "place of the folder, or move it away."
            )


def _by_sheet(sheet: Path, files: Sequence[str]) -> list[Entry]:
    # macOS stores accents apart from their letters, and a spreadsheet does not.
    stored = {normalize("NFC", name): name for name in files}
    listed: dict[str, Entry] = {}
    for row in read_labels(sheet):
        name = _relative(row, sheet)
        name = stored.get(normalize("NFC", name), name)
        if row.split and row.split.lower() not in SPLITS:
            raise PcsslError(
                f"Line {row.line} of {sheet} has the split {row.split!r}. "
                f"{suggest(row.split, set(SPLITS.values()))}"
            )
        entry = Entry(name, row.label, SPLITS.get(row.split.lower(), ""))
        if listed.setdefault(name, entry) != entry:
            raise PcsslError(
                f"Line {row.line} of {sheet} lists {name} again, with another label or split. "
                "Keep one line."
            )
    if not any(os.path.exists(sheet.parent / name) for name in listed):
        example = f", such as {next(iter(listed))!r}," if listed else ""
        raise PcsslError(
            f"None of the files that {sheet} lists{example} lies in its folder. Start it with the "
            f"header file,label and give paths such as {files[0] if files else 'a.ply'!r}."
        )
    # Without a column of its own, a split can still come from the folders.
    laid_out = {
        each.file: Entry(each.file, "", each.split)
        for each in _by_layout(sheet.parent, files, False)
    }
    if not any(entry.split for entry in listed.values()):
        listed = {
            name: entry._replace(split=laid_out.get(name, entry).split)
            for name, entry in listed.items()
        }
    return sorted((laid_out | listed).values())


def _relative(row: Row, sheet: Path) -> str:
    name = posixpath.normpath(row.file.replace("\\", "/"))
    for folder in (sheet.parent.absolute(), sheet.parent.resolve()):
        name = name.removeprefix(f"{folder.as_posix()}/")
    if name.split("/")[0] in ("", "..") or PureWindowsPath(name).drive[1:] == ":":
        raise PcsslError(
            f"Line {row.line} of {sheet} names {row.file}, which lies outside its folder. Put the "
            "CSV above the files, and give paths from there."
        )
    return name
