"""Windows of a sensor's scan, which depend neither on its terrain nor on its intensity scale."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.ops.points.cells import OFF_THE_LATTICE, cell_means, cells_of
from pcssl.ops.points.squares import PlanSquares
from pcssl.ops.terrain.features import REACH, feature_count, local_columns, point_features
from pcssl.ops.terrain.ground import LEVELS, compressed, heights_above_ground
from pcssl.registry import TRANSFORMS
from pcssl.runtime import spill
from pcssl.runtime.memory import return_freed_memory
from pcssl.runtime.spill import by_chunks
from pcssl.structures import PointCloud

from .windows import (
    MAX_HEIGHT,
    Block,
    SceneWindow,
    cropped,
    filled_in,
    outline_of,
    with_labels_of_cells,
)

# The channels that it computes: heights above the ground, the forest's features, and a few of them.
COMPUTED = HEIGHT, FEATURES, SURFACE = "ground_heights", "shape_features", "local_surface"
HEIGHT_WIDTH = len(LEVELS)
_FLATTENED_BY = 1  # the level of the ground, which is too smooth to bend a roof
_GROUND_LAYER = 0.1  # in voxels
_ANCHOR_JITTER = 4  # in voxels
_LIKELY_NEEDED, _SURELY_ENOUGH = 1.7, 1.1  # times a window's points, before and after thinning
BLOCK_POINTS = 1_000_000  # whose features are held at once


@TRANSFORMS.register_module()
@dataclass
class GroundWindow(SceneWindow):
    """A `SceneWindow` that first works on the whole scan.

    It adds the channel `ground_heights`, above six estimates of the ground from coarse to fine, and
    replaces each intensity by its rank within the scan, from 0 to 1. Returns become logarithms.

    Args:
        flatten: Replace z by the height above smooth ground. Boxes need the true z.
        features: Also add the hand-made `shape_features` that a forest reads.
        averaged: The channels, name to width, whose means around each point are features too.
        surface: Also add `local_surface`: how flat, rough and steep each point's surroundings are.
    """

    flatten: bool = True
    features: bool = True
    averaged: Mapping[str, int] = field(default_factory=dict)
    surface: bool = False

    tiles_at_once = 4

    @property
    def feature_width(self) -> int:
        return feature_count(sum(self.averaged.values()))

    def file_channels(self, channels: Mapping[str, int]) -> dict[str, int]:
        return {name: width for name, width in channels.items() if name not in COMPUTED}

    def prepared(self, cloud: PointCloud) -> PointCloud:
        if self.flatten and cloud.boxes is not None:
            raise PcsslError("Boxes need the true z. Set GroundWindow's flatten=False.")
        if HEIGHT in cloud.fields:
            return cloud
        return self._described(*self._on_ground(cloud))(np.arange(len(cloud)))

    def _blocks(self, cloud: PointCloud, grid: PlanSquares) -> Iterator[Block]:
        """The ground is found for the whole scan, and the features for a block at a time."""
        if HEIGHT in cloud.fields or cloud.boxes is not None:
            yield from super()._blocks(cloud, grid)
            return
        cloud, levelled = self._on_ground(cloud)
        if len(blocks := grid.blocks(BLOCK_POINTS)) == 1:
            yield grid.occupied, self._described(cloud, levelled)
            return
        margin = self.reach - self.width / 2 + self.voxel_size
        for places in blocks:
            around = grid.rows_around(places, margin + REACH * self.voxel_size)
            rows = np.concatenate([*map(grid.rows, places), around])
            rows.sort()
            center, reach = grid.bounds(places)
            x, y, _ = spill.take(cloud.points, rows).T
            outside = np.maximum(np.abs(x - center[0]) - reach[0], np.abs(y - center[1]) - reach[1])
            outside = (outside - margin).clip(min=0) / self.voxel_size
            del x, y, around
            return_freed_memory()
            yield places, self._described(cloud, levelled, rows, outside)

    def _on_ground(self, cloud: PointCloud) -> tuple[PointCloud, np.ndarray]:
        """The prepared cloud without features, and its points about its middle, on level ground."""
        size, fields = self.voxel_size, dict(cloud.fields)
        center = spill.median(cloud.points)
        limit = MAX_HEIGHT * size
        points = by_chunks(lambda part: (part - center).clip(-limit, limit), cloud.points)
        heights = heights_above_ground(points, size)
        for part in spill.chunks(len(points)):
            points[part, 2] = heights[part, _FLATTENED_BY]
        fields[HEIGHT] = by_chunks(lambda part: compressed(part / size).astype(np.float16), heights)
        if "intensity" in fields:
            fields["intensity"] = _ranks(fields["intensity"])
        for name in fields.keys() & {"return_number", "number_of_returns"}:
            fields[name] = by_chunks(_logarithms, fields[name])
        if self.flatten:
            flat = by_chunks(lambda old, new: np.c_[old[:, :2], new[:, 2]], cloud.points, points)
            cloud = replace(cloud, points=flat)
        return replace(cloud, fields=fields), points

    def _described(
        self,
        cloud: PointCloud,
        levelled: np.ndarray,
        block: np.ndarray | None = None,
        outside: np.ndarray | None = None,
    ) -> Callable[[np.ndarray], PointCloud]:
        """A function that gives rows with their features, which come from the sorted `block`.

        Args:
            outside: For each row of the block, as for `point_features`.
        """
        if not (self.features or self.surface):
            return cloud.select
        columns = [levelled, *(cloud.fields[name] for name in self.averaged)]
        values = np.column_stack([x if block is None else spill.take(x, block) for x in columns])
        firsts, cells = cells_of(values[:, :3], self.voxel_size / 2)
        values, outside = cell_means(values, cells), None if outside is None else outside[firsts]
        features = point_features(values, self.voxel_size, not self.features, outside)
        if outside is not None:
            cells = (np.cumsum(outside == 0) - 1)[cells]
        tables = {FEATURES: features} if self.features else {}
        if self.surface:
            tables[SURFACE] = features.take(local_columns(values.shape[1] - 3), axis=1)

        def select(rows: np.ndarray) -> PointCloud:
            places = cells[rows if block is None else block.searchsorted(rows)]
            added = {name: table.take(places, axis=0) for name, table in tables.items()}
            return cloud.select(rows).with_fields(**added)

        return select

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        cloud = self.prepared(cloud)
        if self.most_points is None:
            return super().__call__(cloud, rng)
        return self.around(cloud, np.arange(len(cloud)), rng)

    def around(self, cloud: PointCloud, rows: np.ndarray, rng: np.random.Generator) -> PointCloud:
        """The `most_points` of a prepared cloud that are nearest to a random one of `rows`."""
        assert self.most_points is not None
        anchor = rng.choice(rows)
        # Or the network would learn that the middle of a window is a rare class.
        center = cloud.points[anchor] + np.r_[rng.normal(0, _ANCHOR_JITTER * self.voxel_size, 2), 0]
        distances: Any = sum(
            np.square(axis - middle) for axis, middle in zip(cloud.points.T, center, strict=True)
        )
        distances[anchor] = 0
        outline, limit = outline_of(cloud, HEIGHT), self.width**2
        # Only the nearest points need thinning, unless it leaves too few of them.
        count = min(int(_LIKELY_NEEDED * self.most_points), len(cloud) - 1)
        for reach in sorted({min(np.partition(distances, count)[count], limit), limit}):
            near = np.flatnonzero(distances <= reach)
            window, places, _ = self._center_and_thin(cropped(outline, near), center[:2])
            if len(window) > _SURELY_ENOUGH * self.most_points or len(near) == len(cloud):
                break
        if len(window) > self.most_points:
            of_kept = np.empty(len(window))
            of_kept[places] = distances[near]
            nearest = of_kept.argpartition(self.most_points)[: self.most_points]
            window = cropped(window, np.sort(nearest))
        return filled_in(window, cloud)

    def thinned(self, cloud: PointCloud, spacing: float) -> tuple[PointCloud, np.ndarray]:
        """The ground and the low plants just above it never share a cube."""
        is_above = cloud.fields[HEIGHT][:, -1] > compressed(np.array(_GROUND_LAYER))
        firsts, cells = cells_of(np.column_stack([cloud.points, spacing * is_above]), spacing)
        return with_labels_of_cells(cloud, firsts, cells), cells

    def _origin(self, cloud: PointCloud, center: np.ndarray) -> np.ndarray:
        origin = np.r_[center, 0.0] if self.flatten else super()._origin(cloud, center)
        return origin + self.voxel_size * np.array([OFF_THE_LATTICE, OFF_THE_LATTICE, 0])


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the middle of their ranks."""
    distinct, counts = spill.value_counts(values)
    ranks = ((counts.cumsum() - counts / 2) / values.size).astype(np.float32)
    if values.dtype in (np.uint8, np.uint16):  # a table is faster than a search
        table = np.zeros(2**16, np.float32)
        table[distinct] = ranks
        return by_chunks(table.take, values)
    return by_chunks(lambda part: ranks[distinct.searchsorted(part)], values)


def _logarithms(returns: np.ndarray) -> np.ndarray:
    return 2 * np.log(returns.clip(min=1), dtype=np.float32)
