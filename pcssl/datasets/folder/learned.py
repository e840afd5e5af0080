"""The record, in a checkpoint, of the clouds that it has seen, and finding those in a folder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pcssl.checkpoint import DataInfo

from ..leaks import Overlap, match_overlaps
from .copies import has_stored_copy
from .index import FolderIndex
from .parts import Part
from .profiles import has_stored_profile

# A scan with more of its points shared than this has too little of its own to be scored.
MAX_SHARED = 0.9


@dataclass(frozen=True)
class LearnedFiles:
    """What a checkpoint has learned of a folder, by the number of each file.

    Args:
        shares: Up to which share of its length a file's labels were learned; 1 for all of it.
        overlaps: The sketches of learned scans, not in the folder, with which it shares points.
    """

    shares: list[float]
    overlaps: dict[int, list[tuple[Overlap, np.ndarray]]]


def find_learned(index: FolderIndex, record: DataInfo) -> LearnedFiles:
    files = index.files
    shares = np.array([record.learned_scans.get(file.info.digest, 0.0) for file in files], float)
    stored = sketches_like(record.learned_sketches, files[0].info.sketch)
    sketches, overlaps = [file.info.sketch for file in files], defaultdict(list)
    if not index.parser.reads_scans:
        if len(stored):
            shares[has_stored_copy([f.info for f in files], index.sketched_points, stored)] = 1
        if record.learned is not None:
            shares[has_stored_profile(index, record.learned.numpy())] = 1
        return LearnedFiles(shares.tolist(), {})
    # A learned scan that is still in the folder tells more exactly than its sketch what it covers.
    present = {
        Part(file, (0.0, share)).sketch().tobytes()
        for file, share in zip(files, shares.tolist(), strict=True)
        if share
    }
    absent = [sketch for sketch in stored if sketch.tobytes() not in present]
    for overlap in match_overlaps(sketches, index.sketched_points, absent) if absent else ():
        overlaps[overlap.first].append((overlap, absent[overlap.second]))
    for number, shared in overlaps.items():
        if not shares[number]:
            unshared = Part(files[number], without=tuple(shared)).unshared()
            shares[number] = unshared.mean() < 1 - MAX_SHARED
    return LearnedFiles(shares.tolist(), dict(overlaps))


def count_pretrained_on(parts: Sequence[Part], record: DataInfo) -> int:
    """How many of `parts` are copies of clouds that were seen without labels, or overlap them."""
    stored = sketches_like(record.pretrained_sketches, parts[0].file.info.sketch)
    if not len(stored):
        return 0

    def load(number: int) -> np.ndarray:
        return parts[number].sketched_points()

    if parts[0].file.parser.reads_scans:
        sketches = [part.sketch() for part in parts]
        return len({overlap.first for overlap in match_overlaps(sketches, load, stored)})
    return int(has_stored_copy([part.file.info for part in parts], load, stored).sum())


def with_parts(record: DataInfo, parts: Sequence[Part], with_labels: bool) -> DataInfo:
    """`record` after training on `parts`."""
    sketches = [part.sketch() for part in parts]
    if not with_labels:
        return replace(
            record, pretrained_sketches=joined_sketches(record.pretrained_sketches, sketches)
        )
    scans = dict(record.learned_scans)
    for part in parts:
        if part.file.parser.reads_scans and not part.without:
            digest = part.file.info.digest
            scans[digest] = max(part.shares[1], scans.get(digest, 0.0))
    learned = joined_sketches(record.learned_sketches, sketches)
    return replace(record, learned_sketches=learned, learned_scans=scans)


def sketches_like(stored: Tensor | None, example: np.ndarray) -> np.ndarray:
    """The stored sketches, unless they are of objects and `example` of a scan, or the reverse."""
    if stored is None or stored.shape[1] != len(example):
        return np.zeros((0, len(example)), np.uint8)
    return stored.numpy()


def joined_sketches(stored: Tensor | None, sketches: Sequence[np.ndarray]) -> Tensor:
    distinct = {row.tobytes(): row for row in [*sketches_like(stored, sketches[0]), *sketches]}
    return torch.from_numpy(np.stack([distinct[key] for key in sorted(distinct)]))
