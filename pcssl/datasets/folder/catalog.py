"""The files of one or more folders, with the labels, splits and groups that the user gave them."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from unicodedata import normalize

from pcssl.errors import PcsslError, suggest
from pcssl.io.array_folders import COORDINATES
from pcssl.io.finding import LABELS, FolderContents, box_files_beside, find_clouds
from pcssl.io.label_csv import SPLITS, Row, lists_files, read_labels
from pcssl.io.label_files import SWEEPS, label_file_of
from pcssl.io.marks import is_prediction
from pcssl.runtime.files import encoded

from ..layout import require_root

Roots = str | Path | Sequence[str | Path]
_GROUP_FOLDER = re.compile(r"group=(.+)", re.IGNORECASE)


class Entry(NamedTuple):
    """One cloud file. What the user has not given is empty."""

    file: str  # relative to the catalog's root
    label: str = ""
    split: str = ""
    group: str = ""
    value: str = ""  # the CSV's column `value`, or without one its column `label`


@dataclass(frozen=True)
class Catalog:
    root: Path  # of several folders, the nearest one above them all
    entries: list[Entry]
    contents: FolderContents
    predicted_sheets: list[str] = field(default_factory=list)  # whose labels are not used

    def path(self, file: str) -> Path:
        return self.root.absolute() / file


def as_list(roots: Roots) -> list[str | Path]:
    return [roots] if isinstance(roots, str | os.PathLike) else list(roots)


def read_catalog(roots: Roots, subfolders_are_classes: bool) -> Catalog:
    """Each root is a folder, a CSV of labels at the top of one, or a single cloud.

    Args:
        subfolders_are_classes: Even without a `train` folder above or below them.
    """
    catalogs = [
        _read_root(Path(root).expanduser(), subfolders_are_classes) for root in as_list(roots)
    ]
    if not catalogs:
        raise PcsslError("dataset.root is an empty list. Pass --data PATH.")
    return _with_sequences(catalogs[0] if len(catalogs) == 1 else _joined(catalogs))


def _with_sequences(catalog: Catalog) -> Catalog:
    """Sweeps in a row show one street, so each labelled sequence among several is a group."""
    sequences = {
        entry.file: posixpath.dirname(folder) or "."
        for entry in catalog.entries
        if posixpath.basename(folder := posixpath.dirname(entry.file)) == SWEEPS
        and not (entry.split or entry.group)
        and label_file_of(catalog.path(entry.file))
    }
    if len(set(sequences.values())) < 2:
        return catalog
    entries = [e._replace(group=sequences.get(e.file, e.group)) for e in catalog.entries]
    return replace(catalog, entries=entries)


def _joined(catalogs: Sequence[Catalog]) -> Catalog:
    root = Path(os.path.commonpath([os.path.abspath(catalog.root) for catalog in catalogs]))
    entries: dict[str, Entry] = {}
    contents, predicted = FolderContents(), list[str]()
    for catalog in catalogs:
        prefix = Path(os.path.relpath(catalog.root, root))
        for entry in catalog.entries:
            name = (prefix / entry.file).as_posix()
            earlier = entries.get(name, Entry(name))  # one root may lie within another
            if any(a and b and a != b for a, b in zip(earlier[1:], entry[1:], strict=True)):
                raise PcsslError(
                    f"Two of the data folders give {root / name} different labels, splits or "
                    "groups. Pass only one of them."
                )
            entries[name] = Entry._make(a or b for a, b in zip(earlier, entry, strict=True))
        for joined, names in (
            (contents.boxes, catalog.contents.boxes),
            (contents.sheets, catalog.contents.sheets),
            (predicted, catalog.predicted_sheets),
        ):
            joined += sorted({(prefix / name).as_posix() for name in names} - set(joined))
        contents.others.update(catalog.contents.others)
    return Catalog(root, sorted(entries.values()), contents, predicted)


def _read_root(path: Path, subfolders_are_classes: bool) -> Catalog:
    is_sheet = path.is_file() and lists_files(path)
    if path.is_file() and not is_sheet:
        boxes = [file.name for file in box_files_beside(path.absolute())]
        return Catalog(path.parent, [Entry(path.name)], FolderContents(boxes=boxes))
    root = path.parent if is_sheet else require_root(path, "clouds or meshes, or a CSV of labels")
    contents = find_clouds(root)
    contents.require_clouds(root)
    default = next((name for name in contents.sheets if name.lower() == LABELS), None)
    sheet = path.name if is_sheet else default
    files = [name for name in contents.clouds if name != sheet]
    if sheet is None:
        entries = list(_by_layout(root, files, subfolders_are_classes))
        _refuse_other_labels(root, contents.sheets, entries)
    elif is_prediction(root / sheet):
        return Catalog(root, list(_without_labels(root, files)), contents, [sheet])
    else:
        entries = _by_sheet(root / sheet, files, subfolders_are_classes)
    entries = [entry._replace(label=_class_name(entry.label)) for entry in entries]
    return Catalog(root, entries, contents)


def _class_name(label: str) -> str:
    return normalize("NFC", encoded(label).decode().strip())


def _split_path(file: str) -> tuple[list[str], str]:
    """The folders above a file, less any `group=NAME`, and the outermost such name."""
    *folders, base = file.split("/")
    groups = [match[1] for match in map(_GROUP_FOLDER.fullmatch, folders) if match]
    if base == COORDINATES and folders and folders[-1].lower() not in SPLITS:
        folders.pop()  # it is the cloud itself, and no class
    return [name for name in folders if not _GROUP_FOLDER.fullmatch(name)], "".join(groups[:1])


def _by_layout(root: Path, files: Sequence[str], subfolders_are_classes: bool) -> Iterator[Entry]:
    paths = [_split_path(file) for file in files]
    folders = [parts for parts, _ in paths]
    level = next(
        (level for level in (0, 1) if _holds_splits(root, folders, level, subfolders_are_classes)),
        None,
    )
    for file, (parts, group) in zip(files, paths, strict=True):
        if level is None:
            yield Entry(file, parts[0] if parts and subfolders_are_classes else "", group=group)
        elif len(parts) > level and (split := SPLITS.get(parts.pop(level).lower())):
            yield Entry(file, parts[0] if parts else "", split, group)
        else:
            yield Entry(file, group=group)


def _without_labels(root: Path, files: Sequence[str]) -> Iterator[Entry]:
    return (entry._replace(label="") for entry in _by_layout(root, files, False))


def _holds_splits(root: Path, folders: Sequence[Sequence[str]], level: int, labelled: bool) -> bool:
    """Whether the folders at this depth are `train`, `val` and `test`, and not classes."""
    splits = [SPLITS.get(parts[level].lower()) if parts[level:] else None for parts in folders]
    if "train" not in splits:  # then only a folder that is there to be scored
        return labelled and all(splits)
    if {"val", "test"} & set(splits) or all(splits):
        return True
    if level:
        return False
    # Among `car` and `bus`, `train` is a class, unless it holds classes itself.
    inner, others = (
        {tuple(parts[1:2]) for parts, split in zip(folders, splits, strict=True) if split == name}
        for name in ("train", None)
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
            listed = _by_sheet(root / sheet, list(labels), False)
        except PcsslError:
            continue
        if any(e.label and _class_name(e.label) != labels.get(e.file, e.label) for e in listed):
            raise PcsslError(
                f"{root / sheet} labels files otherwise than their subfolders do. Pass that CSV in "
                "place of the folder, or move it away."
            )


def _by_sheet(sheet: Path, files: Sequence[str], subfolders_are_classes: bool) -> list[Entry]:
    # macOS stores accents apart from their letters, and a spreadsheet does not.
    stored = {normalize("NFC", name): name for name in files}
    for spelling, name in list(stored.items()):
        stored[spelling.removesuffix(f"/{COORDINATES}")] = name
    listed: dict[str, Entry] = {}
    rows = read_labels(sheet)
    has_values = any(row.value for row in rows)
    for row in rows:
        name = _relative(row, sheet)
        name = stored.get(normalize("NFC", name), name)
        if row.split and row.split.lower() not in SPLITS:
            raise PcsslError(
                f"Line {row.line} of {sheet} has the split {row.split!r}. "
                f"{suggest(row.split, set(SPLITS.values()))}"
            )
        group = row.group or _split_path(name)[1]
        value = row.value if has_values else row.label
        entry = Entry(name, row.label, SPLITS.get(row.split.lower(), ""), group, value)
        if listed.setdefault(name, entry) != entry:
            raise PcsslError(
                f"Line {row.line} of {sheet} lists {name} again, with another label, split or "
                "group. Keep one line."
            )
    if not any(os.path.exists(sheet.parent / name) for name in listed):
        example = f", such as {next(iter(listed))!r}," if listed else ""
        raise PcsslError(
            f"None of the files that {sheet} lists{example} lies in its folder. Start it with the "
            f"header file,label and give paths such as {files[0] if files else 'a.ply'!r}."
        )
    # Labels and splits for which the sheet has no column can still come from the folders.
    if any(entry.label or entry.value for entry in listed.values()):
        laid_out = {entry.file: entry for entry in _without_labels(sheet.parent, files)}
    else:
        laid_out = {e.file: e for e in _by_layout(sheet.parent, files, subfolders_are_classes)}
    has_splits = any(entry.split for entry in listed.values())
    for name, entry in listed.items():
        by_folders = laid_out.get(name, entry)
        split = entry.split if has_splits else by_folders.split
        laid_out[name] = entry._replace(label=entry.label or by_folders.label, split=split)
    return sorted(laid_out.values())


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
