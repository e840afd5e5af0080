"""What `inspect` finds in any folder of files, and its pictures of objects."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from pcssl.datasets.folder.index import FolderIndex
from pcssl.datasets.folder.labels import NumberLabels
from pcssl.runtime.randomness import derive_rng
from pcssl.visualization import Panel
from pcssl.visualization.figures import FOR_DRAWING, contact_sheet

from .findings import Findings, counts, quantiles, spread

_SHOWN = 48
_FEW_FILES = 3
# Sizes this far apart are more often two units than two objects.
MIXED_UNITS = 100


@dataclass(frozen=True)
class Inspection(Findings):
    """What `inspect` found. Counts are of readable files, and names start from the folder."""

    root: Path
    files: int
    meshes: int
    formats: dict[str, int]
    ignored: dict[str, int]  # other files, by suffix
    channels: dict[str, int]
    points: tuple[float, ...]  # least, median and most; in a mesh, vertices
    sizes: tuple[float, ...]  # likewise: twice the radius about the mean, in the files' unit
    not_finite: int  # files with rows that are left out
    classes: dict[str, int]
    splits: dict[str, int]  # only those that are given
    duplicates: list[list[str]]
    disputed: list[list[str]]  # the duplicates whose labels differ
    bad: dict[str, str]  # file to problem
    values: tuple[float, ...] = ()  # least, median and most, if the labels are numbers
    groups: int = 0
    labelled_scans: int = 0  # if any, `classes` counts the scans in which each code occurs

    def facts(self) -> dict[str, str]:
        meshes = f", of which {self.meshes} meshes" if self.meshes else ""
        balance = sorted(self.classes.values())
        labelled = sum(balance)
        facts = {
            "Files": f"{self.files} readable{meshes}; {len(self.bad)} unreadable",
            "Formats": counts(self.formats),
            "Passed over": counts(self.ignored),
            "Points": spread(self.points, ",.0f"),
            "Size": spread(self.sizes, ".4g"),
            "Channels": counts({"xyz": self.files, **self.channels}),
            "Classes": str(len(balance) or "none"),
            "Files a class": spread(quantiles(balance), ",.0f"),
            "Without a label": f"{self.files - labelled or ''}" if balance else "",
            "Values": spread(self.values, ".4g"),
            "Groups": str(self.groups or ""),
            "Splits": counts(self.splits),
            "Duplicates": f"{sum(len(same) - 1 for same in self.duplicates)} files repeat another",
        }
        return {name: value for name, value in facts.items() if value}

    def notes(self) -> list[str]:
        notes = [
            f"{', '.join(same)} hold one cloud under different labels." for same in self.disputed
        ]
        if self.not_finite:
            notes.append(f"{self.not_finite} files have rows that are not finite, and left out.")
        if self.sizes and self.sizes[2] > MIXED_UNITS * self.sizes[0]:
            notes.append("Sizes differ a hundredfold or more. For --keep-size, check the units.")
        if rare := [name for name, count in self.classes.items() if count < _FEW_FILES]:
            notes.append(f"{len(rare)} classes have under {_FEW_FILES} files, such as {rare[0]}.")
        return notes

    def lists(self) -> dict[str, list[str]]:
        lists = {
            "Classes": [f"{name}: {count}" for name, count in self.classes.items()],
            "Duplicates": [" = ".join(same) for same in self.duplicates],
            "Notes": self.notes(),
            "Unreadable": list(self.bad.values()),
        }
        return {title: lines for title, lines in lists.items() if lines}


def inspect_files(index: FolderIndex) -> Inspection:
    files, copies = index.files, index.copies()
    has_scans = index.parser.reads_scans
    infos = [file.info for file in files]
    labels = [file.label for file in files if file.is_labelled]
    classes = Counter(map(str, chain(*labels)) if has_scans else labels)
    has_numbers = isinstance(index.label_reader, NumberLabels)
    return Inspection(
        root=index.catalog.root,
        files=len(files),
        meshes=sum(info.is_mesh for info in infos),
        formats=dict(Counter(file.path.suffix.lower() for file in files).most_common()),
        ignored=dict(index.catalog.contents.others),
        channels=dict(Counter(name for info in infos for name in info.fields).most_common()),
        points=quantiles([info.vertices for info in infos]),
        sizes=quantiles([2 * info.radius for info in infos]),
        not_finite=sum(info.dropped > 0 for info in infos),
        classes={} if has_numbers else dict(classes.most_common()),
        splits=dict(Counter(file.split for file in files if file.split)),
        duplicates=[[file.name for file in same] for same in copies],
        disputed=[[file.name for file in same] for same in copies if index.is_disputed(same)],
        bad=index.bad,
        values=quantiles(labels) if has_numbers else (),
        groups=len({file.group for file in files if file.group}),
        labelled_scans=len(labels) if has_scans else 0,
    )


def draw_objects(index: FolderIndex) -> list[Panel]:
    """A random draw, in which the classes take turns."""
    by_class: dict[object, list[int]] = {}
    labels = [file.label for file in index.files]
    for number in derive_rng("sheet").permutation(len(index.files)).tolist():
        by_class.setdefault(labels[number], []).append(number)
    turns = (number for number in chain(*zip_longest(*by_class.values())) if number is not None)
    files = [index.files[number] for number in sorted(islice(turns, _SHOWN))]
    if not files:
        return []
    clouds = [FOR_DRAWING(replace(file.cloud(), fields={})) for file in files]
    titles = [
        f.path.name if labels[f.number] is None else f"{f.path.name}\n{f.label}" for f in files
    ]
    caption = (
        "Files drawn at random, each at the same size and coloured by height. If they lie on their "
        "sides, pass another --up-axis."
    )
    return [Panel("Contact sheet", caption, contact_sheet(clouds, titles))]
