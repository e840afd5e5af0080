"""The scans of a folder, and the side of its split on which each lies."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pcssl.errors import PcsslError, some
from pcssl.io.box_files import read_box_file
from pcssl.io.finding import box_files_beside, scan_names, scans_of
from pcssl.runtime.progress import logger, track
from pcssl.runtime.randomness import derive_seed

from ..folder.catalog import Entry, read_catalog
from ..layout import report_unreadable
from .scans import Scan, ScanReader

Sides = dict[str, list[Scan]]


class Survey(NamedTuple):
    given: Sides  # the readable scans, with each cloud once
    bad: dict[str, str]  # file to problem
    has_box_files: bool


def survey(root: str | Path, reader: ScanReader, skip_bad: bool) -> Survey:
    """The labels are those of the points if the reader takes them, and else boxes."""
    folder = Path(root).expanduser().absolute()
    if folder.is_file():
        box_files = [path.name for path in box_files_beside(folder)]
        folder, entries = folder.parent, [Entry(folder.name)]
    else:
        catalog = read_catalog(folder, labelled=False)
        entries, box_files = catalog.entries, catalog.found.boxes
    paired, bad = _paired(folder, entries, () if reader.reads_labels else box_files)
    found = []
    for entry in track(entries, "reading scans", len(entries)):
        try:
            scan = reader.survey(entry.file, folder / entry.file)
            if files := paired.get(entry.file):
                if files[1:]:
                    raise PcsslError(f"{scan.path} has its boxes in {some(files)}. Keep one file.")
                rows = read_box_file(folder / files[0], reader.up_axis_of(scan.path))
                scan = scan._replace(boxes=rows)
            found.append((entry.split or "train", scan))
        except (PcsslError, OSError) as error:
            bad[entry.file] = str(error)
    is_left = reader.reads_labels or any(scan.is_labelled for _, scan in found)
    report_unreadable(folder, bad, len(found) + len(bad), skip_bad and is_left)
    if blank := [scan.name for _, scan in found if scan.field and not scan.codes]:
        logger.info(f"Taken as unlabelled, since no point has been given a class: {some(blank)}")
    if paired and (blank := [scan.name for _, scan in found if scan.boxes is None]):
        logger.info(f"Taken as unlabelled, since they have no file of boxes: {some(blank)}")
    sides: Sides = {"test": [], "val": [], "train": []}
    seen, copies = set(), []
    for side, scan in sorted(found, key=lambda e: (not e[1].is_labelled, list(sides).index(e[0]))):
        if scan.facts.digest in seen:
            copies.append(scan.name)
        else:
            sides[side].append(scan)
        seen.add(scan.facts.digest)
    if copies:
        logger.info(f"Left out, as copies of other scans: {some(copies)}")
    return Survey(sides, bad, bool(box_files))


def _paired(
    folder: Path, entries: Sequence[Entry], box_files: Sequence[str]
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Each scan's files of boxes, and the problem of each that has no scan, or several."""
    scans: dict[str, list[str]] = {}
    for entry in entries:
        for name in scan_names(entry.file):
            scans.setdefault(name, []).append(entry.file)
    paired, bad = dict[str, list[str]](), {}
    for file in box_files:
        own = next((scans[name] for name in scans_of(file) if name in scans), [])
        if len(own) == 1:
            paired.setdefault(own[0], []).append(file)
        elif own:
            bad[file] = f"{folder / file} may belong to {some(own)}. Call it {own[0]}.boxes…"
        else:
            bad[file] = (
                f"{folder / file} holds boxes, but no scan beside it has its name. Put those of "
                "a.ply into a.boxes.csv."
            )
    return paired, bad


def assign(given: Sides, share: float | None, seed: int, learned: dict[str, float]) -> Sides:
    """`learned` says up to what share of each scan a model knows its labels."""
    sides: Sides = {side: [] for side in given}
    is_given = any(scan.is_labelled for scan in given["val"] + given["test"])
    free = []
    for side, scan in ((side, scan) for side, own in given.items() for scan in own):
        if known := learned.get(scan.facts.digest, 0):
            sides["train"].append(scan._replace(shares=(0.0, known)))
            scan = scan._replace(shares=(known, 1.0))
        if known < 1 and scan.is_labelled and not is_given:
            free.append(scan)
        elif known < 1:
            sides[side].append(scan)
    if share is None or (
        share and len(free) == 1 and any(scan.is_labelled for scan in sides["train"])
    ):
        sides["test"] += free
    else:
        train, test = divide(free, share, f"test {seed}")
        sides["train"] += train
        sides["test"] += test
    return sides


def also_holding_out(sides: Sides, other: Sides) -> Sides:
    """What `other` does not train on moves to `test`, where it is not scored either."""
    ends = {scan.facts.digest: scan.shares[0] for scan in other["val"] + other["test"]}
    train, test = [], list(sides["test"])
    for scan in sides["train"]:
        first, end = scan.shares
        if (cut := min(end, ends.get(scan.facts.digest, end))) > first:
            train.append(scan._replace(shares=(first, cut)))
        if cut < end:
            test.append(scan._replace(shares=(max(first, cut), end), codes=[]))
    return sides | {"train": train, "test": test}


def divide(scans: list[Scan], share: float, seed: str) -> tuple[list[Scan], list[Scan]]:
    """The rest, and that share. The draw follows from the points, not from the files' names."""
    if not share or not scans:
        return scans, []
    if len(scans) == 1:
        first, end = scans[0].shares
        cut = round(end - share * (end - first), 6)
        return [scans[0]._replace(shares=(first, cut))], [scans[0]._replace(shares=(cut, end))]
    drawn = sorted(scans, key=lambda scan: derive_seed(seed, scan.facts.digest))
    held = drawn[: min(len(scans) - 1, max(1, round(share * len(scans))))]
    return [scan for scan in scans if scan not in held], [scan for scan in scans if scan in held]
