"""What backbones return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from .point_batch import equal_sizes


class Patches(NamedTuple):
    """Clouds cut into G neighbourhoods of K points."""

    centers: Tensor  # [B, G, 3]
    neighbors: Tensor  # [B, G, K, C]: xyz relative to the centre, then the channels

    def take(self, rows: Tensor) -> "Patches":
        """Those at `[B, V]` rows."""
        centers = self.centers.take_along_dim(rows[..., None], dim=1)
        return Patches(centers, self.neighbors.take_along_dim(rows[..., None, None], dim=1))

    def points(self) -> Tensor:
        """`[B, G × K, 3]`, back in their places."""
        return (self.neighbors[..., :3] + self.centers[:, :, None]).flatten(1, 2)


class FeatureLevel(NamedTuple):
    """Local features, packed like a `PointBatch`."""

    coords: Tensor  # [points, 3]
    features: Tensor  # [points, width]
    sizes: tuple[int, ...]

    @classmethod
    def from_dense(cls, coords: Tensor, features: Tensor) -> "FeatureLevel":
        """Pack `[B, N, 3]` coordinates and their `[B, N, width]` features."""
        return cls(coords.flatten(0, 1), features.flatten(0, 1), equal_sizes(coords))

    def dense_coords(self) -> Tensor:
        return self.coords.unflatten(0, (-1, self.sizes[0]))

    def dense(self) -> Tensor:
        """The features of equally large clouds, as `[B, N, width]`."""
        return self.features.unflatten(0, (-1, self.sizes[0]))


@dataclass(frozen=True, eq=False)
class BackboneOutput:
    """A vector for each cloud, local features, and the backbone's own losses."""

    pooled: Tensor  # [B, pooled_width]
    levels: Sequence[FeatureLevel] = ()  # fine to coarse
    point_map: Tensor | None = None  # for each input point, its row in levels[0]
    losses: Mapping[str, Tensor] = field(default_factory=dict)
