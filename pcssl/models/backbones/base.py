"""The contract between backbones and everything that uses them."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.structures import BackboneOutput, Patches, PointBatch
from pcssl.structures.point_batch import bounds_of, equal_sizes


class Backbone(nn.Module):
    """Maps a `PointBatch` to a `BackboneOutput`, and declares what it takes and gives."""

    # Settings that a recipe may choose anew for stored weights.
    free_settings: ClassVar[tuple[str, ...]] = ()
    # Tensors that a task may add to stored weights, or leave unused.
    optional_tensors: ClassVar[tuple[str, ...]] = ()
    # Whether the pooled vector only summarises the levels, with no layers of its own after them.
    pools_levels: bool = False
    # With `compile`, each of these becomes one graph.
    compiled_methods: ClassVar[tuple[str, ...]] = ("forward",)

    pooled_width: int
    level_widths: tuple[int, ...] = ()
    # Also "levels", "patches", "point_map" and "voxels".
    capabilities: frozenset[str] = frozenset({"pooled"})
    # An exported network takes clouds of any size from this one up. None: only of one size.
    least_points: int | None = None

    def __init__(self, channels: Mapping[str, int] | None = None) -> None:
        super().__init__()
        self.channels = dict(channels or {})  # inputs besides xyz: name to width
        self.in_width = 3 + sum(self.channels.values())

    def forward(self, batch: PointBatch) -> BackboneOutput:
        raise NotImplementedError

    @torch.no_grad()
    def frozen_features(self, batch: PointBatch) -> Tensor:
        """Pooled features in eval mode and float32, whatever the mode and precision around."""
        modes = {module: module.training for module in self.modules()}
        try:
            with autocast(batch.coords.device, torch.float32):
                return self.eval()(batch).pooled
        finally:
            for module, training in modes.items():
                module.training = training

    @property
    def local_width(self) -> int:
        """Of `features_at`."""
        return sum(self.level_widths) + self.pooled_width * (not self.pools_levels)

    def features_at(self, points: Tensor, output: BackboneOutput) -> Tensor:
        """At any `[B, M, 3]`: all levels, and the pooled vector if it has layers of its own.

        So a loss on these reaches every weight, whatever the backbone.
        """
        packed, bounds = points.flatten(0, 1), bounds_of(equal_sizes(points))
        parts = [
            ops.interpolate(packed, level.coords, level.features, bounds, bounds_of(level.sizes))
            for level in output.levels
        ]
        if not self.pools_levels:
            parts.append(output.pooled.float().repeat_interleave(points.shape[1], dim=0))
        return torch.cat(parts, dim=1).unflatten(0, points.shape[:2])

    def require(self, needs: Collection[str], user: str) -> None:
        """Refuse a pairing with a `user` that needs more than this backbone offers."""
        if missing := sorted(set(needs) - self.capabilities):
            raise PcsslError(
                f"{user} needs a backbone that offers {' and '.join(missing)}, but "
                f"{type(self).__name__} offers only {', '.join(sorted(self.capabilities))}. "
                f"Choose another model.backbone, or replace {user}."
            )

    def inputs(self, batch: PointBatch) -> Tensor:
        """`[points, C]`: xyz, then the declared channels."""
        for name, width in self.channels.items():
            if name not in batch.channels or batch.channels[name].shape[1] != width:
                raise PcsslError(
                    f"The backbone reads {width} columns of {name!r}, which these clouds lack. "
                    "Use data that has them, or change model.backbone.channels."
                )
        return torch.cat([batch.coords, *(batch.channels[name] for name in self.channels)], dim=1)

    def dense_inputs(self, batch: PointBatch) -> Tensor:
        """The same as `[B, N, C]`, for equally large clouds."""
        return self.inputs(batch).unflatten(0, batch.dense().shape[:2])


class PatchBackbone(Backbone):
    """A backbone in three steps, between which a method can mask or mix patches."""

    capabilities = frozenset({"pooled", "levels", "patches"})
    compiled_methods = ("group", "embed", "encode")
    num_patches: int
    patch_size: int

    def group(self, batch: PointBatch, start: Tensor | int = 0) -> Patches:
        """Cut patches around farthest points, the first of which is point `start` of each cloud."""
        values = self.inputs(batch)
        if batch.is_dense:
            points = batch.dense()
            centers = gather(points, ops.farthest_point_sample(points, self.num_patches, start))
            members = ops.knn_indices(centers, points, self.patch_size)
            neighbors = gather(values.unflatten(0, points.shape[:2]), members)
        else:
            points, offsets = batch.coords, batch.bounds
            centers = points[ops.farthest_point_sample(points, self.num_patches, start, offsets)]
            center_offsets = [cloud * self.num_patches for cloud in range(len(offsets))]
            members = ops.knn_indices(
                centers.flatten(0, 1), points, self.patch_size, center_offsets, offsets
            )
            neighbors = values[members].unflatten(0, centers.shape[:2])
        origins = nn.functional.pad(centers, (0, values.shape[1] - 3))
        return Patches(centers, neighbors - origins[:, :, None])

    def embed(self, neighbors: Tensor, wanted: Tensor | None = None) -> Tensor:
        """`[B, G, K, C]` patches to `[B, G, width]` tokens, or to those at `[B, V]` `wanted`."""
        raise NotImplementedError

    def locate(self, coords: Tensor) -> Tensor:
        """`[..., 3]` to the `[..., width]` code by which `encode` knows a place."""
        raise NotImplementedError

    def encode(self, tokens: Tensor, centers: Tensor) -> BackboneOutput:
        """Relate any number of tokens, given their `[B, G, 3]` centres."""
        raise NotImplementedError

    def forward_patches(self, patches: Patches) -> BackboneOutput:
        return self.encode(self.embed(patches.neighbors), patches.centers)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        return self.forward_patches(self.group(batch))


def build_backbone(config: Mapping[str, Any]) -> Backbone:
    """The backbone that a config names, with random weights."""
    return MODELS.build_as(Backbone, config, "model.backbone")
