"""Finding the points of a scan of any size by the squares of a grid in plan."""

from collections import defaultdict
from collections.abc import Collection
from itertools import product

import numpy as np

from pcssl.runtime import spill

from .cells import cells_of

Place = tuple[int, int]


class PlanSquares:
    """The rows of `[N, 3]` points in each square, whose place counts from the `corner`."""

    def __init__(self, points: np.ndarray, side: float, corner: np.ndarray) -> None:
        from ..kernels.numba_cells import rows_by_group

        self.points, self.side, self.corner = points, side, corner
        self._rows = spill.allocate(len(points), np.uint32)
        spans: defaultdict[Place, list[slice]] = defaultdict(list)
        for part in spill.chunks(len(points)):
            firsts, groups = cells_of(xy := points[part, :2], side, corner)
            starts = np.r_[0, np.bincount(groups).cumsum()] + part.start
            rows_by_group(groups, starts, part.start, self._rows)
            for number, (x, y) in enumerate(np.floor((xy[firsts] - corner) / side).tolist()):
                spans[int(x), int(y)].append(slice(starts[number], starts[number + 1]))
        self._spans = dict(spans)
        self.occupied = sorted(spans, key=lambda place: place[::-1])

    def center(self, place: Place) -> np.ndarray:
        return self.corner + self.side * (np.array(place) + 0.5)

    def count(self, place: Place) -> int:
        return sum(span.stop - span.start for span in self._spans.get(place, ()))

    def rows(self, place: Place) -> np.ndarray:
        """In ascending order."""
        parts = [self._rows[span] for span in self._spans.get(place, [slice(0)])]
        return np.concatenate(parts, dtype=np.int64)

    def bounds(self, places: Collection[Place]) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the half sides of a block of squares."""
        low, high = np.min(list(places), axis=0), np.max(list(places), axis=0) + 1
        return self.corner + self.side * (low + high) / 2, self.side * (high - low) / 2

    def rows_around(self, places: Collection[Place], margin: float) -> np.ndarray:
        """Those outside a block of squares, and within `margin` of the block's bounds."""
        (left, bottom), (right, top) = np.min(list(places), axis=0), np.max(list(places), axis=0)
        center, reach = self.bounds(places)
        steps, parts = int(np.ceil(margin / self.side)), [np.zeros(0, np.int64)]
        for place in product(
            range(left - steps, right + steps + 1), range(bottom - steps, top + steps + 1)
        ):
            if place in self._spans and place not in places:
                rows = self.rows(place)
                parts.append(rows[within(spill.take(self.points, rows), center, reach + margin)])
        return np.concatenate(parts)

    def blocks(self, most_points: int) -> list[list[Place]]:
        """The occupied squares, in rectangles of at most so many points, or else alone."""
        waiting, blocks = [self.occupied], []
        while waiting:
            places = waiting.pop()
            if len(places) == 1 or sum(map(self.count, places)) <= most_points:
                blocks.append(places)
                continue
            low, high = np.min(places, axis=0), np.max(places, axis=0)
            axis = int(np.argmax(high - low))
            middle = (low[axis] + high[axis]) // 2
            waiting.append([place for place in places if place[axis] > middle])
            waiting.append([place for place in places if place[axis] <= middle])
        return blocks


def within(points: np.ndarray, center: np.ndarray, reach: float | np.ndarray) -> np.ndarray:
    """A mask of the points that lie in a rectangle in plan."""
    along_x, along_y = np.broadcast_to(reach, 2)
    x, y = points[:, 0] - center[0], points[:, 1] - center[1]
    return (np.abs(x, out=x) <= along_x) & (np.abs(y, out=y) <= along_y)
