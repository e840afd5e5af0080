"""What matters in a folder of scans: classes, density, coordinate systems, channels and places."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pcssl.datasets.folder.copies import connect
from pcssl.datasets.folder.index import FolderIndex, IndexedFile
from pcssl.datasets.scenes.codes import ASPRS_NAMES, NOISE_CODES, is_classification
from pcssl.errors import some
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import POINT_LABELS
from pcssl.visualization import Panel
from pcssl.visualization.tile_map import PlanView, tile_map

from .findings import counts, quantiles, spread
from .inspect_files import Inspection, inspect_files
from .scan_survey import ScanSurvey, plan_view

_MOST_SITES, _MOST_DRAWN = 12, 400
_FEW_POINTS = 20
_MIXED_DENSITIES = 4
# Footprints that cover their site more often than this lie on top of each other.
_STACKED = 1.5
_UNCLASSIFIED = 1

Surveys = Mapping[IndexedFile, ScanSurvey]


@dataclass(frozen=True, kw_only=True)
class ScanInspection(Inspection):
    """What `inspect` found in scans. Lengths are in metres where the files state their unit."""

    class_points: dict[int, int]  # labelled points, by code
    class_names: dict[int, str]
    total_points: int
    withheld: int
    densities: tuple[float, ...]  # least, median and most points for each unit of area
    lengths: tuple[float, ...]  # likewise: the longer side in plan
    systems: dict[str, int]  # coordinate system to scans; "none" for those without
    units: dict[str, int]  # likewise, with "not stated"
    ranges: dict[str, tuple[float, float, int]]  # by field: least, most, and the scans that have it
    advice: list[str]

    def facts(self) -> dict[str, str]:
        usual, labelled = super().facts(), sum(self.class_points.values())
        area, length = ("square unit", "") if "not stated" in self.units else ("m²", " m")
        in_all = f"; {self.total_points:,} in all" if self.files > 1 else ""
        facts = {
            "Scans": usual["Files"],
            "Formats": counts(self.formats),
            "Passed over": counts(self.ignored),
            "Points": spread(self.points, ",.0f") + in_all,
            "Withheld": f"{self.withheld:,} points, neither learned nor scored"
            if self.withheld
            else "",
            "Length": spread(self.lengths, ",.1f", length),
            "Density": spread(self.densities, ",.2f", f" points a {area}"),
            "Coordinate system": _of_scans(self.systems),
            "Unit": _of_scans(self.units),
            "Labels": f"{labelled:,} points ({_percent(labelled, self.total_points)}), "
            f"in {self.labelled_scans} of the scans"
            if labelled
            else "none",
            "Groups": str(self.groups or ""),
            "Splits": counts(self.splits),
            "Duplicates": usual["Duplicates"],
        }
        return {name: value for name, value in facts.items() if value}

    def notes(self) -> list[str]:
        return self.advice

    def lists(self) -> dict[str, list[str]]:
        labelled = sum(self.class_points.values())
        classes = [
            f"{self.class_names[code]}: {count:,} ({_percent(count, labelled)}), "
            f"in {self.classes[str(code)]} of the scans"
            for code, count in self.class_points.items()
        ]
        ranges = [
            f"{name}: {_number(low)} to {_number(high)}"
            + (f", in {n} of the scans" if n < self.files else "")
            for name, (low, high, n) in self.ranges.items()
        ]
        lists = {"Points of each class": classes, "Channels, and their ranges": ranges}
        lists |= super().lists() | {"Classes": []}
        return {title: lines for title, lines in lists.items() if lines}


def _of_scans(scans: Mapping[str, int]) -> str:
    if len(scans) == 1:
        return next(iter(scans))
    return "; ".join(f"{name} in {count}" for name, count in scans.items())


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.3g}%"


def inspect_scans(index: FolderIndex) -> ScanInspection:
    files = index.files
    surveys = {file: ScanSurvey.of(file) for file in track(files, "measuring scans", len(files))}
    class_points, fields = _class_points(surveys), defaultdict(list)
    for survey in surveys.values():
        for name, ends in survey.ranges.items():
            fields[name].append(ends)
    names = _class_names(index)
    return ScanInspection(
        **vars(inspect_files(index)),
        class_points=class_points,
        class_names=names,
        total_points=sum(file.info.vertices for file in files),
        withheld=sum(survey.withheld for survey in surveys.values()),
        densities=quantiles([survey.density for survey in surveys.values()]),
        lengths=quantiles([max(survey.sides[:2]) for survey in surveys.values()]),
        systems=dict(Counter(s.system or "none" for s in surveys.values()).most_common()),
        units=dict(Counter(s.unit or "not stated" for s in surveys.values()).most_common()),
        ranges={
            name: (min(map(min, ends)), max(map(max, ends)), len(ends))
            for name, ends in fields.items()
        },
        advice=[*_notes_on_labels(index, class_points, names), *_notes_on_scans(index, surveys)],
    )


def _class_points(surveys: Surveys) -> dict[int, int]:
    points = Counter[int]()
    for file, survey in surveys.items():
        for code, count in survey.class_points if file.is_labelled else ():
            points[code] += count
    return dict(sorted(points.items()))


def _class_names(index: FolderIndex) -> dict[int, str]:
    """Each code with the name that training gives it, such as `6 building`."""
    codes = sorted({code for file in index.files if file.is_labelled for code in file.label})
    names = ASPRS_NAMES if _has_las_codes(index) else {}
    return {code: f"{code} {names.get(code, '')}".rstrip() for code in codes}


def _has_las_codes(index: FolderIndex) -> bool:
    return all(is_classification(f.info.label_field) for f in index.files if f.is_labelled)


def _notes_on_labels(
    index: FolderIndex, class_points: Mapping[int, int], names: Mapping[int, str]
) -> Iterator[str]:
    if predicted := [file.name for file in index.files if file.info.is_prediction]:
        yield f"The labels of {some(predicted)} are pcssl's own predictions, and are not learned."
    if not (labelled := [file for file in index.files if file.is_labelled]):
        if index.files:
            yield (
                "No two classes are labelled, so the scans serve only for pre-training and "
                "predict. If another field holds the classes, name it by --label-field."
            )
        return
    if rare := [names[code] for code, count in class_points.items() if count < _FEW_POINTS]:
        yield f"Classes with under {_FEW_POINTS} points are hard to learn and score: {some(rare)}."
    scans = Counter(code for file in labelled for code in file.label)
    if len(labelled) > 1 and (lone := [names[code] for code in names if scans[code] == 1]):
        yield f"A class in only one scan cannot be both learned and scored: {some(lone)}."
    codes = [code for code in (_UNCLASSIFIED, *NOISE_CODES) if code in class_points]
    if codes and _has_las_codes(index):
        listed = ",".join(map(str, [0, *codes]))
        yield (
            f"Points of {some([names[code] for code in codes])} are learned like any class. If "
            f"they have no label, train with --cfg-options dataset.unlabelled=[{listed}]."
        )


def _notes_on_scans(index: FolderIndex, surveys: Surveys) -> Iterator[str]:
    if not (files := index.files):
        return
    unstated = [file.name for file in files if not surveys[file].unit]
    if unstated and {survey.unit for survey in surveys.values()} - {"", "metre"}:
        yield (
            f"Some scans are not in metres, and others state no unit: {some(unstated)}. To train, "
            "give theirs by --cfg-options dataset.units=m, ft or us-ft."
        )
    sparsest, densest = (pick(files, key=lambda file: surveys[file].density) for pick in (min, max))
    if (ratio := surveys[densest].density / surveys[sparsest].density) > _MIXED_DENSITIES:
        yield (
            f"{densest.name} is {ratio:,.0f} times as dense as {sparsest.name}. One voxel size "
            "serves all scans, so check the scores of the sparse ones."
        )
    for name in sorted({name for file in files for name in file.info.channels} - {POINT_LABELS}):
        if lacking := [file.name for file in files if name not in file.info.channels]:
            yield f"A model cannot read {name}, since it is absent or all 0 in {some(lacking)}."
    shared = [o for o in index.overlaps if index.originals[o.first] != index.originals[o.second]]
    if pairs := [f"{files[o.first].name} and {files[o.second].name}" for o in shared]:
        yield f"Scans share points, which are never both learned and scored: {some(pairs)}."
    is_split_drawn = index.has_labels and not any(file.split or file.group for file in files)
    if is_split_drawn and any(_is_stack(near, surveys) for near in _neighborhoods(surveys)):
        yield (
            "Scans lie on top of each other. If several show one place, as the sweeps of a drive "
            "do, put them into a folder group=NAME, or the held-out scores will be too high."
        )
    if faulty := [file.name for file in files if file.info.dropped]:
        yield f"Rows that are not finite are left out of {some(faulty)}."
    upright = [f.name for f, s in surveys.items() if not s.system and s.sides[2] > 2 * s.sides[1]]
    if 2 * len(upright) > len(files):
        yield "Most scans are much longer in z than in y. If y is up, pass --up-axis y."


def draw_scans(index: FolderIndex) -> list[Panel]:
    """The largest site at full width, and then others. Among equals they are drawn at random."""
    files = [index.files[n] for n in derive_rng("sheet").permutation(len(index.files)).tolist()]
    surveys = {file: ScanSurvey.of(file) for file in files}
    sites = sorted(_sites(surveys), key=len, reverse=True)[:_MOST_SITES]
    is_tiled = len(sites) > 1 and len(sites[0]) > 1
    groups = [sites[:1], sites[1:]] if is_tiled else [sites] if sites else []
    panels = []
    for title, group in zip(("Map of the tiles", "Other sites"), groups, strict=False):
        views = [
            [plan_view(file) for file in site[:_MOST_DRAWN]]
            + [PlanView(file.name, surveys[file].bounds) for file in site[_MOST_DRAWN:]]
            for site in group
        ]
        count = sum(map(len, group))
        shown = "The scans" if count == len(files) else f"{count} of the {len(files)} scans"
        caption = (
            f"{shown} from above, with neighbours on one map. Each place has the colour of its "
            "most common class, and single labels are dots. Grey has no labels, and is darker "
            "where it is higher."
        )
        panels.append(Panel(title, caption, tile_map(views, _class_names(index))))
    return panels


def _sites(surveys: Surveys) -> Iterator[list[IndexedFile]]:
    """The scans that belong on one map. Each of a stack is alone."""
    for files in _neighborhoods(surveys):
        yield from ([file] for file in files) if _is_stack(files, surveys) else [files]


def _corners(surveys: Iterable[ScanSurvey]) -> tuple[np.ndarray, np.ndarray]:
    bounds = np.array([survey.bounds for survey in surveys])
    return bounds[:, ::2], bounds[:, 1::2]


def _neighborhoods(surveys: Surveys) -> list[list[IndexedFile]]:
    """Scans whose centres lie in adjoining cells, of 1.5 times the usual length of a scan."""
    if not surveys:
        return []
    lows, highs = _corners(surveys.values())
    side = 1.5 * np.median((highs - lows).max(axis=1))
    cells = [(x, y) for x, y in ((lows + highs) / 2 // side).tolist()]
    scan_in = {cell: number for number, cell in enumerate(cells)}
    neighbors = (
        (number, scan_in.get((x + dx, y + dy), number))
        for number, (x, y) in enumerate(cells)
        for dx, dy in product((-1, 0, 1), repeat=2)
    )
    members = defaultdict(list)
    for file, first in zip(surveys, connect(len(cells), neighbors), strict=True):
        members[first].append(file)
    return list(members.values())


def _is_stack(files: Sequence[IndexedFile], surveys: Surveys) -> bool:
    """Whether they lie on top of each other, as sweeps and rooms do about their own origins."""
    lows, highs = _corners(surveys[file] for file in files)
    surround_origin = (np.minimum(-lows, highs) > 0.1 * (highs - lows)).all(axis=1)
    area = (highs.max(axis=0) - lows.min(axis=0)).prod()
    return surround_origin.sum() > 1 or (highs - lows).prod(axis=1).sum() > _STACKED * area
