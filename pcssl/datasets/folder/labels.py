"""The four kinds of label that a folder's files can have."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

import numpy as np

from pcssl.errors import PcsslError, some
from pcssl.io.box_files import VALUES, BoxRow, read_box_file
from pcssl.io.finding import scan_names, scans_of
from pcssl.io.marks import is_prediction
from pcssl.runtime.progress import logger

from .catalog import Catalog
from .parsing import FileInfo, Parser, ScanParser

_MAX_STRATA = 10
_PREDICTED = "pcssl's own predictions, which count as labels only once you have corrected them"


@dataclass(frozen=True)
class LabelReader:
    """All in which the datasets of a folder differ. A file without a label has None."""

    subfolders_are_classes: ClassVar[bool] = False
    # Whether two copies of a cloud with different labels contradict each other.
    can_be_disputed: ClassVar[bool] = False

    def labelled_only(self, catalog: Catalog) -> Catalog:
        """Before any file is parsed: drop those that are known to have no label."""
        return catalog

    def read(
        self, catalog: Catalog, infos: Mapping[str, FileInfo], parser: Parser, bad: dict[str, str]
    ) -> Mapping[str, Any]:
        """The label of each file in `infos` that has one. Add those that are faulty to `bad`."""
        raise NotImplementedError

    def why_unlabelled(self, catalog: Catalog, parser: Parser) -> str:
        """The error for a folder in which `read` finds no label."""
        raise NotImplementedError

    def strata(self, labels: Sequence[Any], share: float) -> Sequence[Hashable]:
        """For each label a stratum. `share` of the files of every stratum is held out."""
        return [0] * len(labels)


class _ListedLabels(LabelReader):
    """One label a file, from a CSV or a subfolder."""

    def cells(self, catalog: Catalog) -> dict[str, str]:
        return {entry.file: entry.label for entry in catalog.entries if entry.label}

    def labelled_only(self, catalog: Catalog) -> Catalog:
        cells = self.cells(catalog)
        if cells and (others := [e.file for e in catalog.entries if e.file not in cells]):
            logger.info(f"Not used, as they have no label: {some(others)}")
        return replace(catalog, entries=[entry for entry in catalog.entries if entry.file in cells])

    def why_unlabelled(self, catalog: Catalog, parser: Parser) -> str:
        if catalog.predicted_sheets:
            return f"{catalog.root / catalog.predicted_sheets[0]} holds {_PREDICTED}."
        sheets = [name for name in catalog.contents.sheets if "/" not in name]
        if not self.subfolders_are_classes:
            return (
                f"{catalog.root} has no numbers to learn. List them in a labels.csv with the "
                "columns file and value."
            )
        sheet = catalog.root / sheets[0] if sheets else "a CSV"
        return (
            f"{catalog.root} has no labels. Put each class's files into a subfolder, or pass "
            f"--data {sheet} with the columns file and label."
        )


class ClassLabels(_ListedLabels):
    """The name of a class."""

    subfolders_are_classes = can_be_disputed = True

    def read(
        self, catalog: Catalog, infos: Mapping[str, FileInfo], parser: Parser, bad: dict[str, str]
    ) -> dict[str, str]:
        labels, spellings = self.cells(catalog), defaultdict(set)
        for label in labels.values():
            spellings[normalize("NFKC", label).casefold()].add(label)
        if alike := [sorted(names) for names in spellings.values() if len(names) > 1]:
            raise PcsslError(
                f"{catalog.root} has the classes {' and '.join(map(repr, alike[0]))}, which differ "
                "only in letter case or width. Spell them alike, or further apart."
            )
        return labels

    def strata(self, labels: Sequence[str], share: float) -> Sequence[str]:
        return labels


class NumberLabels(_ListedLabels):
    """A real number, from the column `value`, or else from the column `label`."""

    def cells(self, catalog: Catalog) -> dict[str, str]:
        return {entry.file: entry.value for entry in catalog.entries if entry.value}

    def read(
        self, catalog: Catalog, infos: Mapping[str, FileInfo], parser: Parser, bad: dict[str, str]
    ) -> dict[str, float]:
        cells = self.cells(catalog)
        numbers = {file: _as_number(cell) for file, cell in cells.items()}
        if faulty := [file for file, number in numbers.items() if not math.isfinite(number)]:
            raise PcsslError(
                f"The label of {catalog.path(faulty[0])} is {cells[faulty[0]]!r}, which is not a "
                "number. Write it without a unit or a thousands separator, or leave the cell empty."
            )
        return numbers

    def strata(self, labels: Sequence[float], share: float) -> Sequence[int]:
        """Quantiles, so that the held-out files span the range of the values."""
        count = min(max(1, int(share * len(labels))), _MAX_STRATA)
        return (np.searchsorted(np.sort(labels), labels) * count // max(1, len(labels))).tolist()


def _as_number(cell: str) -> float:
    """NaN if it is none. The decimal mark may be a comma."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", " "))
    except ValueError:
        return math.nan


def likely_object_labels(catalog: Catalog) -> LabelReader:
    """For pre-training and `inspect`, which are not told. Measurements are mostly distinct."""
    cells = list(ClassLabels().cells(catalog).values())
    if not cells:
        return NumberLabels() if NumberLabels().cells(catalog) else ClassLabels()
    numbers = [_as_number(cell) for cell in NumberLabels().cells(catalog).values()]
    are_numbers = len(numbers) == len(cells) and all(map(math.isfinite, numbers))
    is_measured = len(set(cells)) > max(_MAX_STRATA, len(cells) / 2)
    return NumberLabels() if are_numbers and is_measured else ClassLabels()


class PointLabels(LabelReader):
    """The codes that occur in a field of the scan."""

    def read(
        self, catalog: Catalog, infos: Mapping[str, FileInfo], parser: Parser, bad: dict[str, str]
    ) -> dict[str, Sequence[int]]:
        _log_unlabelled(
            [file for file, info in infos.items() if info.is_prediction], f"they hold {_PREDICTED}"
        )
        _log_unlabelled(
            [f for f, i in infos.items() if i.label_field and not (i.codes or i.is_prediction)],
            "no point has been given a class",
        )
        if len({code for info in infos.values() for code in info.codes}) < 2:
            return {}
        return {file: info.codes for file, info in infos.items() if info.codes}

    def why_unlabelled(self, catalog: Catalog, parser: Parser) -> str:
        paths = [catalog.path(entry.file) for entry in catalog.entries]
        if predicted := [path.name for path in paths if is_prediction(path)]:
            return f"The labels of {some(predicted)} in {catalog.root} are {_PREDICTED}."
        assert isinstance(parser, ScanParser)
        if labels := next(filter(None, map(parser.label_file, paths)), None):
            reason = f"Files such as {labels} need two classes or more, besides 0 for no label."
        else:
            reason = parser.reader.why_unlabelled(paths[0])
        return f"The scans in {catalog.root} have no classes to tell apart. {reason}"


class BoxLabels(LabelReader):
    """The boxes in a file beside the scan. An empty file says that the scan has no objects."""

    def read(
        self, catalog: Catalog, infos: Mapping[str, FileInfo], parser: Parser, bad: dict[str, str]
    ) -> dict[str, list[BoxRow]]:
        labels, predicted = {}, []
        for scan, files in _box_files_by_scan(catalog, bad).items():
            path = catalog.path(scan)
            try:
                if len(files) > 1:
                    raise PcsslError(f"{path} has its boxes in {some(files)}. Keep one file.")
                boxes = read_box_file(catalog.path(files[0]), parser.reader.up_axis_of(path))
                if is_prediction(catalog.path(files[0])):
                    predicted.append(scan)
                else:
                    labels[scan] = boxes
            except (PcsslError, OSError) as error:
                bad.setdefault(scan, str(error))
        _log_unlabelled(predicted, f"their boxes are {_PREDICTED}")
        if labels:
            without = sorted(infos.keys() - {*labels, *predicted, *bad})
            _log_unlabelled(without, "they have no file of boxes")
        return labels

    def why_unlabelled(self, catalog: Catalog, parser: Parser) -> str:
        if predicted := [f for f in catalog.contents.boxes if is_prediction(catalog.path(f))]:
            return f"The boxes of {some(predicted)} in {catalog.root} are {_PREDICTED}."
        name = Path(catalog.entries[0].file)
        return (
            f"No scan in {catalog.root} has a file of boxes. Put those of {name} into "
            f"{name.with_suffix('.boxes.csv')}, under the header label,{','.join(VALUES)}."
        )


def _box_files_by_scan(catalog: Catalog, bad: dict[str, str]) -> dict[str, list[str]]:
    """A file of boxes that fits no scan, or several, is added to `bad`."""
    scans, box_files = defaultdict(list), defaultdict(list)
    for entry in catalog.entries:
        for name in scan_names(entry.file):
            scans[name].append(entry.file)
    for file in catalog.contents.boxes:
        path = catalog.path(file)
        owners = next((scans[name] for name in scans_of(file) if name in scans), [])
        if len(owners) == 1:
            box_files[owners[0]].append(file)
        elif owners:
            bad[file] = f"{path} may belong to {some(owners)}. Call it {owners[0]}.boxes…"
        else:
            bad[file] = (
                f"{path} holds boxes, but no scan beside it has its name. Put those of a.ply into "
                "a.boxes.csv."
            )
    return box_files


def _log_unlabelled(files: Sequence[str], reason: str) -> None:
    if files:
        logger.info(f"Taken as unlabelled, since {reason}: {some(files)}")
