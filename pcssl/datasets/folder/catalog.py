"""The files of a folder, with the labels and splits that its layout or its CSV gives them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from unicodedata import normalize

from pcssl.errors import PcsslError, suggest
from pcssl.io.finding import LABELS, Found, find_clouds
from pcssl.io.sheets import Row, read_labels
from pcssl.runtime.files import encoded

from ..layout import require_root

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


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
    sheet = path.name if is_sheet else next((n for n in found.sheets if n.lower() == LABELS), None)
    files = [name for name in found.clouds if name != sheet]
    entries = list(_by_layout(files, labelled)) if sheet is None else _by_sheet(root / sheet, files)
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


def _by_layout(files: Sequence[str], labelled: bool) -> Iterator[Entry]:
    folders = [name.split("/")[:-1] for name in files]
    level = next((level for level in (0, 1) if _holds_splits(folders, level)), None)
    for name, parts in zip(files, folders, strict=True):
        if level is None:
            yield Entry(name, parts[0] if parts and labelled else "")
        elif len(parts) > level and (split := _SPLITS.get(parts.pop(level).lower())):
            yield Entry(name, parts[0] if parts else "", split)
        else:
            yield Entry(name)


def _holds_splits(folders: Sequence[Sequence[str]], level: int) -> bool:
    """A `train` among `car` and `bus` is a class."""
    splits = {_SPLITS.get(parts[level].lower()) for parts in folders if len(parts) > level}
    return bool(splits) and (None not in splits or ("train" in splits and len(splits) > 2))


def _by_sheet(sheet: Path, files: Sequence[str]) -> list[Entry]:
    # macOS stores accents apart from their letters, and a spreadsheet does not.
    stored = {normalize("NFC", name): name for name in files}
    listed: dict[str, Entry] = {}
    for row in read_labels(sheet):
        name = _relative(row, sheet)
        name = stored.get(normalize("NFC", name), name)
        if row.split and row.split.lower() not in _SPLITS:
            raise PcsslError(
                f"Line {row.line} of {sheet} has the split {row.split!r}. "
                f"{suggest(row.split, set(_SPLITS.values()))}"
            )
        entry = Entry(name, row.label, _SPLITS.get(row.split.lower(), ""))
        if listed.setdefault(name, entry) != entry:
            raise PcsslError(
                f"Line {row.line} of {sheet} lists {name} again, with another label or split. "
                "Keep one line."
            )
    if listed.keys().isdisjoint(files):
        example = f", such as {next(iter(listed))!r}," if listed else ""
        raise PcsslError(
            f"None of the files that {sheet} lists{example} lies in its folder. Start it with the "
            f"header file,label and give paths such as {files[0] if files else 'a.ply'!r}."
        )
    # Without a column of its own, a split can still come from the folders.
    laid_out = {each.file: Entry(each.file, "", each.split) for each in _by_layout(files, False)}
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
