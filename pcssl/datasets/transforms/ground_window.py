"""Windows of a sensor's scan, which depend neither on its terrain nor on its intensity scale."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pcssl.errors import PcsslError
from pcssl.ops.points.cells import OFF_THE_LATTICE, cell_means, cells_of
from pcssl.ops.terrain.features import feature_count, local_columns, point_features
from pcssl.ops.terrain.ground import LEVELS, compressed, heights_above_ground
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud

from .windows import MAX_HEIGHT, SceneWindow, cropped, with_labels_of_cells

# The channels that it computes: heights above the ground, the forest's features, and a few of them.
COMPUTED = HEIGHT, FEATURES, SURFACE = "ground_heights", "shape_features", "local_surface"
HEIGHT_WIDTH = len(LEVELS)
_FLATTENED_BY = 1  # the level of the ground, which is too smooth to bend a roof
_GROUND_LAYER = 0.1  # in voxels
_ANCHOR_JITTER = 4  # in voxels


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
        size, fields = self.voxel_size, dict(cloud.fields)
        center = np.median(cloud.points, axis=0)
        points = (cloud.points - center).clip(-MAX_HEIGHT * size, MAX_HEIGHT * size)
        heights = heights_above_ground(points, size)
        points[:, 2] = heights[:, _FLATTENED_BY]
        fields[HEIGHT] = compressed(heights / size).astype(np.float16)
        if "intensity" in fields:
            fields["intensity"] = _ranks(fields["intensity"])
        for name in fields.keys() & {"return_number", "number_of_returns"}:
            fields[name] = 2 * np.log(fields[name].clip(min=1), dtype=np.float32)
        if self.features or self.surface:
            cells = cells_of(points, size / 2)[1]
            values = np.column_stack([points, *(fields[name] for name in self.averaged)])
            features = point_features(cell_means(values, cells), size)
            if self.features:
                fields[FEATURES] = features[cells]
            if self.surface:
                fields[SURFACE] = features[:, local_columns(values.shape[1] - 3)][cells]
        if self.flatten:
            cloud = replace(cloud, points=np.column_stack([cloud.points[:, :2], points[:, 2]]))
        return replace(cloud, fields=fields)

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
        offsets = cloud.points - center
        distances = np.einsum("ij,ij->i", offsets, offsets)
        distances[anchor] = 0
        near = np.flatnonzero(distances <= self.width**2)
        window, places, _ = self._center_and_thin(cropped(cloud, near), center[:2])
        if len(window) <= self.most_points:
            return window
        of_kept = np.empty(len(window))
        of_kept[places] = distances[near]
        return cropped(window, np.sort(of_kept.argpartition(self.most_points)[: self.most_points]))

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
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / values.size).astype(np.float32)[inverse]
