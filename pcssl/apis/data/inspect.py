"""What a folder of files holds, before anything is trained on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

from pcssl.datasets.folder.catalog import read_catalog
from pcssl.datasets.folder.survey import Survey
from pcssl.datasets.objects import ObjectReader
from pcssl.runtime.randomness import derive_rng
from pcssl.visualization import Panel
from pcssl.visualization.figures import FOR_DRAWING, contact_sheet, plain_text
from pcssl.visualization.pages import as_base64, write_page

from ..files.inputs import explains_memory
from ..files.outputs import Output, OutputGuard
from .findings import Findings, quantiles, spread
from .inspect_boxes import BoxInspection, box_datasets, inspect_boxes

_SHOWN = 48
_FEW_FILES = 3
# Sizes this far apart are more often two units than two objects.
_MIXED_UNITS = 100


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

    def facts(self) -> dict[str, str]:
        def counts(values: dict[str, int]) -> str:
            return ", ".join(f"{name} {count}" for name, count in values.items())

        meshes = f", of which {self.meshes} meshes" * bool(self.meshes)
        balance = sorted(self.classes.values())
        facts = {
            "Files": f"{self.files} readable{meshes}; {len(self.bad)} unreadable",
            "Formats": counts(self.formats),
            "Passed over": counts(self.ignored),
            "Points": spread(self.points, ",.0f"),
            "Size": spread(self.sizes, ".4g"),
            "Channels": counts({"xyz": self.files, **self.channels}),
            "Classes": str(len(balance) or "none"),
            "Files a class": spread(quantiles(balance), ",.0f"),
            "Without a label": f"{self.files - sum(balance) or ''}" if balance else "",
            "Splits": counts(self.splits),
            "Duplicates": f"{sum(len(own) - 1 for own in self.duplicates)} files repeat another",
        }
        return {name: value for name, value in facts.items() if value}

    def notes(self) -> list[str]:
        notes = [
            f"{', '.join(own)} hold one cloud under different labels." for own in self.disputed
        ]
        if self.not_finite:
            notes.append(f"{self.not_finite} files have rows that are not finite, and left out.")
        if self.sizes and self.sizes[2] > _MIXED_UNITS * self.sizes[0]:
            notes.append("Sizes differ a hundredfold or more. For --keep-size, check the units.")
        if rare := [name for name, count in self.classes.items() if count < _FEW_FILES]:
            notes.append(f"{len(rare)} classes have under {_FEW_FILES} files, such as {rare[0]}.")
        return notes

    def lists(self) -> dict[str, list[str]]:
        lists = {
            "Classes": [f"{name}: {count}" for name, count in self.classes.items()],
            "Duplicates": [" = ".join(own) for own in self.duplicates],
            "Notes": self.notes(),
            "Unreadable": list(self.bad.values()),
        }
        return {title: lines for title, lines in lists.items() if lines}


@explains_memory
def inspect(
    data: str | Path,
    out: str | Path | None = None,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> Inspection | BoxInspection:
    """Read every file of a folder, or beside a CSV of labels, and write the page `out`.

    This fills the cache from which training then reads. If the folder has boxes, or is a data
    set for detection, they are what is checked.
    """
    if datasets := box_datasets(root := Path(data).expanduser(), up_axis, columns):
        target = OutputGuard("inspect", overwrite).file(out, ".html") if out else None
        with plain_text():
            found, panels = inspect_boxes(root, datasets)
            _write(target, found, panels)
        return found
    catalog = read_catalog(data, labelled=True)
    guard = OutputGuard("inspect", overwrite, map(catalog.path, catalog.entries))
    target = guard.file(out, ".html") if out else None
    survey = Survey.of(catalog, ObjectReader(up_axis, columns))
    entries, facts = survey.entries, survey.facts
    copies = [own for own in survey.members() if len(own) > 1]
    result = Inspection(
        root=catalog.root,
        files=len(entries),
        meshes=sum(each.is_mesh for each in facts),
        formats=dict(Counter(Path(each.file).suffix.lower() for each in entries).most_common()),
        ignored=dict(catalog.found.others),
        channels=dict(Counter(name for each in facts for name in each.fields).most_common()),
        points=quantiles([each.vertices for each in facts]),
        sizes=quantiles([2 * each.radius for each in facts]),
        not_finite=sum(each.dropped > 0 for each in facts),
        classes=dict(Counter(each.label for each in entries if each.label).most_common()),
        splits=dict(Counter(each.split for each in entries if each.split)),
        duplicates=[[entries[index].file for index in own] for own in copies],
        disputed=[
            [entries[i].file for i in own] for own in copies if len(survey.labels_of(own)) > 1
        ],
        bad=survey.bad,
    )
    if target is not None:
        with plain_text():
            _write(target, result, _draw(survey))
    return result


def _write(target: Output | None, found: Findings, panels: Sequence[Panel]) -> None:
    if target is not None:
        drawn = [(title, caption, as_base64(figure)) for title, caption, figure in panels]
        with target.writing() as mark:
            write_page("inspection.html", target.path, found=found, panels=drawn, mark=mark)


def _draw(survey: Survey) -> list[Panel]:
    """A random draw, in which the classes take turns."""
    by_class: dict[str, list[int]] = {}
    for index in derive_rng("sheet").permutation(len(survey.entries)).tolist():
        by_class.setdefault(survey.entries[index].label, []).append(index)
    turns = (each for each in chain(*zip_longest(*by_class.values())) if each is not None)
    chosen = sorted(islice(turns, _SHOWN))
    if not chosen:
        return []
    clouds = [FOR_DRAWING(replace(survey.cloud(index), fields={})) for index in chosen]
    entries = [survey.entries[index] for index in chosen]
    titles = [f"{Path(each.file).name}\n{each.label}".strip() for each in entries]
    caption = (
        "Files drawn at random, each at the same size and coloured by height. If they lie on their "
        "sides, pass another --up-axis."
    )
    return [Panel("Contact sheet", caption, contact_sheet(clouds, titles))]
