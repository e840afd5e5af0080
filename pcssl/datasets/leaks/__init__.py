"""Finding the files that would leak between training and scoring: copies, and overlapping scans.

This package knows geometry only. A *sketch* is a `uint8` vector of fixed length that stands for
one cloud, so sketches can be stacked, cached and stored. `load(i)` must return the `[N, 3]` points
that sketch `i` was made from; it is called at most once a file in a search. Pass coordinates as
the file has them, in float64, and not centered or normalized.

    sketches = [sketch_object(load(i)) for i in range(count)]
    groups = group_copies(sketches, load)  # files of one group belong on one side
    learned = match_copies(sketches, load, stored) >= 0  # `stored` needs no files

    sketches = [sketch_scan(load(i)) for i in range(count)]
    for overlap in find_overlaps(sketches, load):
        mask = shared_mask(load(overlap.first), load(overlap.second), overlap)
"""

from .objects import group_copies, match_copies
from .scans import Overlap, find_overlaps, match_overlaps, shared_mask
from .sketches import sketch_object, sketch_scan

__all__ = [
    "Overlap",
    "find_overlaps",
    "group_copies",
    "match_copies",
    "match_overlaps",
    "shared_mask",
    "sketch_object",
    "sketch_scan",
]
