"""The part of a scene that a network sees at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from pcssl.errors import PcsslError, require_positive
from pcssl.ops.points.cells import cells_of
from pcssl.ops.points.squares import Place, PlanSquares, within
from pcssl.registry import TRANSFORMS
from pcssl.runtime import spill
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from .base import CloudTransform
from .boxes import surviving

_MARGIN = 1 / 8  # the context around a tile, as a share of its side
_MAX_WINDOW_POINTS, _MAX_TILE_POINTS = 2_000_000, 500_000  # after thinning
_MAX_SIDE, MAX_HEIGHT = 4096, 2**20  # in voxels
_FLOOR_PERCENTILE = 1
_STRAY = 50  # in voxels
_ROW = " row"


# Some squares, and a function that gives any rows in them or in their margins, prepared.
Block = tuple[list[Place], Callable[[np.ndarray], PointCloud]]


class Square(NamedTuple):
    center: np.ndarray
    rows: np.ndarray  # the indices of the scene's points inside it
    cloud: PointCloud  # those points, prepared, and then the points of its margin


class Tile(NamedTuple):
    cloud: PointCloud  # the network's input
    rows: np.ndarray  # the indices of the scene's points that this tile predicts
    places: np.ndarray  # for each of those, the index of its representative in `cloud`
    origin: np.ndarray  # the origin of `cloud`, in the scene's coordinates


@TRANSFORMS.register_module()
@dataclass
class SceneWindow(CloudTransform):
    """Crop a square in x and y, move it to the origin with its floor at z = 0, and thin it.

    Training crops one window at random. Evaluation and prediction cover the scene with `tiles`.
    Thinning keeps one point in each cube of half a voxel, so that rotating the window leaves no
    empty voxels in its surfaces.

    Args:
        voxel_size: The side of a voxel, in the cloud's units.
        side: The side of the window, in voxels.
        most_points: The maximum number of points in a training window. A larger window keeps those
            nearest to a random point.
        tile_side: The side of a tile in scoring and labelling, by default that of the window. The
            margin stays as wide, so larger tiles repeat less work.
    """

    voxel_size: float
    side: int = 128
    most_points: int | None = None
    tile_side: int | None = field(default=None, kw_only=True)

    # Of the usual limit on a tile's points, for networks that need much memory.
    tile_share: ClassVar[float] = 1.0
    # How many tiles a CPU works on at once, if it has the cores.
    tiles_at_once: ClassVar[int] = 1

    def __post_init__(self) -> None:
        require_positive(voxel_size=self.voxel_size, side=self.side)
        if self.side > _MAX_SIDE:
            raise PcsslError(f"SceneWindow's side may be {_MAX_SIDE} voxels, not {self.side}.")
        if self.tile_side is not None and not self.side <= self.tile_side <= _MAX_SIDE:
            raise PcsslError(
                f"SceneWindow's tile_side must be from its side of {self.side} to {_MAX_SIDE} "
                f"voxels, not {self.tile_side}."
            )

    @property
    def width(self) -> float:
        return self.side * self.voxel_size

    @property
    def reach(self) -> float:
        """The distance from a tile's centre to the outer edge of its margin."""
        return self.width * (0.5 + _MARGIN)

    def file_channels(self, channels: Mapping[str, int]) -> dict[str, int]:
        """The channels that files must have, for a backbone that reads `channels`."""
        return dict(channels)

    def prepared(self, cloud: PointCloud) -> PointCloud:
        """The whole scene before it is cut, with the same rows. A second call changes nothing."""
        return cloud

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        xy, half = cloud.points[:, :2], self.width / 2
        anchor = xy[rng.integers(len(xy))]
        # Shift the window inside the scene's bounds, unless it would lose the anchor point.
        low, high = usual_bounds(xy)
        middle = (low + high) / 2
        center = anchor.clip(np.minimum(low + half, middle), np.maximum(high - half, middle))
        center = center if (np.abs(center - anchor) < half).all() else anchor
        rows = np.flatnonzero(within(xy, center, half))
        heights = cloud.points[rows, 2]
        bottom, top = _percentiles(heights, [1, 99])
        rows = rows[(heights >= bottom - self.width) & (heights <= top + self.width)]
        window = self._center_and_thin(cropped(cloud, rng.permutation(rows)), center)[0]
        if min(len(window), self.most_points or len(window)) > _MAX_WINDOW_POINTS:
            raise PcsslError(
                f"A window of {self.side} voxels of {self.voxel_size:g} holds {len(window):,} "
                f"points, and the limit is {_MAX_WINDOW_POINTS:,}. Raise the voxel size to "
                f"{2 * self.voxel_size:g}, or set SceneWindow's most_points."
            )
        if self.most_points is None or len(window) <= self.most_points:
            return window
        distances = np.square(window.points - window.points[rng.integers(len(window))]).sum(axis=1)
        nearest = distances.argpartition(self.most_points)[: self.most_points]
        return cropped(window, np.sort(nearest))

    def tiles(self, cloud: PointCloud) -> Iterator[Tile]:
        """Cover a scene with tiles. Each point is predicted by exactly one of them.

        A tile includes a margin for context. One with too many points is split into smaller ones.
        """
        for square in self.squares(cloud, self.tile_side):
            yield from self._cut(*square)

    def _cut(self, center: np.ndarray, core: np.ndarray, part: PointCloud) -> Iterable[Tile]:
        window, inverse, origin = self._center_and_thin(part, center)
        if len(window) <= _MAX_TILE_POINTS * self.tile_share or self.side == 1:
            return [Tile(window, core, inverse[: len(core)], origin)]
        smaller = replace(
            self, side=self.side if self.tile_side else self.side // 2, tile_side=None
        )
        return (
            tile._replace(rows=core[tile.rows[inside]], places=tile.places[inside])
            for tile in smaller.tiles(part)
            if (inside := tile.rows < len(core)).any()
        )

    def squares(self, cloud: PointCloud, side: int | None = None) -> Iterator[Square]:
        """The occupied squares of a scene, by default as wide as a window."""
        width = (side or self.side) * self.voxel_size
        low, high = usual_bounds(cloud.points[:, :2])
        corner = (low + high - np.ceil((high - low) / width).clip(min=1) * width) / 2
        grid = PlanSquares(cloud.points, width, corner)
        for places, prepared_rows in self._blocks(cloud, grid):
            for place in places:
                core, margin = grid.rows(place), grid.rows_around([place], _MARGIN * self.width)
                yield Square(grid.center(place), core, prepared_rows(np.r_[core, margin]))
            del prepared_rows

    def _blocks(self, cloud: PointCloud, grid: PlanSquares) -> Iterator[Block]:
        yield grid.occupied, self.prepared(cloud).select

    def _center_and_thin(
        self, cloud: PointCloud, center: np.ndarray
    ) -> tuple[PointCloud, np.ndarray, np.ndarray]:
        """The centred and thinned window, each point's representative in it, and its origin."""
        origin, limit = self._origin(cloud, center), MAX_HEIGHT * self.voxel_size
        boxes = None if cloud.boxes is None else cloud.boxes.shifted(-origin)
        points = np.empty(cloud.points.shape)
        for axis, start in enumerate(origin):  # NumPy is slow to broadcast over three columns
            np.subtract(cloud.points[:, axis], start, out=points[:, axis])
        moved = replace(cloud, points=points.clip(-limit, limit, out=points), boxes=boxes)
        window, inverse = self.thinned(moved, self.voxel_size / 2)
        return window, inverse, origin

    def _origin(self, cloud: PointCloud, center: np.ndarray) -> np.ndarray:
        return np.r_[center, _percentiles(cloud.points[:, 2], _FLOOR_PERCENTILE, np.floor)]

    def thinned(self, cloud: PointCloud, spacing: float) -> tuple[PointCloud, np.ndarray]:
        """One point of each cube of a prepared cloud, and each point's index among those."""
        return thinned(cloud, spacing)


@TRANSFORMS.register_module()
@dataclass
class RoomWindow(SceneWindow):
    """Sonata's frame: the centre of the bounds in plan, the lowest point, and one point a voxel.

    A usual room is one tile. Points over 50 voxels outside the rest do not move the frame.

    Args:
        lowered: Move the lowest point to z = 0. If false, as for sweeps, z stays as it is.
    """

    side: int = 1024
    lowered: bool = True

    tile_share = 0.5

    def _origin(self, cloud: PointCloud, center: np.ndarray) -> np.ndarray:
        (low, high), slack = usual_bounds(cloud.points), _STRAY * self.voxel_size
        is_near = (cloud.points >= low - slack) & (cloud.points <= high + slack)
        low = cloud.points.min(axis=0, where=is_near, initial=np.inf)
        high = cloud.points.max(axis=0, where=is_near, initial=-np.inf)
        return np.r_[(low + high)[:2] / 2, low[2] if self.lowered else 0]

    def thinned(self, cloud: PointCloud, spacing: float) -> tuple[PointCloud, np.ndarray]:
        """The cubes are twice as wide as `spacing`, and lie as the backbone's voxels do."""
        firsts, inverse = cells_of(cloud.points, 2 * spacing, np.zeros(3))
        return with_labels_of_cells(cloud, firsts, inverse), inverse


def usual_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest coordinates, ignoring the outer 0.1% of the points."""
    sample = spill.every(points, 1 + len(points) // 20_000)
    low, high = _percentiles(sample.T, [0.1, 99.9]).T
    return low, high


def _percentiles(values: np.ndarray, percents: Any, rounded: Any = np.around) -> np.ndarray:
    """Those along the last axis. Sorting with SIMD is faster than `np.percentile`."""
    places = rounded((values.shape[-1] - 1) * np.divide(percents, 100)).astype(int)
    return np.sort(np.ascontiguousarray(values))[..., places]


def cropped(cloud: PointCloud, rows: np.ndarray, share: float = 0.25) -> PointCloud:
    """Select `rows`, and keep the boxes that retain more than `share` of their points."""
    if cloud.boxes is not None:
        kept = torch.zeros(len(cloud), dtype=torch.bool).index_fill_(0, torch.tensor(rows), True)
        boxes = surviving(cloud.boxes, torch.from_numpy(cloud.points), kept, share)
        cloud = replace(cloud, boxes=boxes)
    return cloud.select(rows)


def outline_of(cloud: PointCloud, *names: str) -> PointCloud:
    """The cloud with only its labels, the named fields and row numbers, for quick cropping."""
    kept = cloud.fields.keys() & {POINT_LABELS, INSTANCES, *names}
    fields = {name: cloud.fields[name] for name in kept}
    return replace(cloud, fields={**fields, _ROW: np.arange(len(cloud))})


def filled_in(outline: PointCloud, cloud: PointCloud) -> PointCloud:
    """Restore the other fields of `cloud` to a cropped `outline_of(cloud)`."""
    fields = {
        name: outline.fields[name]
        if name in outline.fields
        else values.take(outline.fields[_ROW], 0)
        for name, values in cloud.fields.items()
    }
    return replace(outline, fields=fields)


def thinned(cloud: PointCloud, spacing: float) -> tuple[PointCloud, np.ndarray]:
    """Keep the first point in each cube. Also return each point's index among the kept ones."""
    firsts, inverse = cells_of(cloud.points, spacing, cloud.points[0])
    return with_labels_of_cells(cloud, firsts, inverse), inverse


def with_labels_of_cells(cloud: PointCloud, firsts: np.ndarray, inverse: np.ndarray) -> PointCloud:
    """The rows `firsts`. One without a label takes one from its cell, so that clicks survive."""
    kept = cloud.select(firsts)
    if POINT_LABELS in cloud.fields:
        is_unlabelled = kept.fields[POINT_LABELS] < 0
        donors = np.flatnonzero((cloud.fields[POINT_LABELS] >= 0) & is_unlabelled[inverse])
        for name in cloud.fields.keys() & {POINT_LABELS, INSTANCES}:
            kept.fields[name][inverse[donors]] = cloud.fields[name][donors]
    return kept
