"""The contract between backbones and everything that uses them."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_channels
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.structures import BackboneOutput, Patches, PointBatch
from pcssl.structures.point_batch import bounds_of, equal_sizes


class Backbone(nn.Module):
    """Base class of point-cloud encoders: maps a `PointBatch` to a `BackboneOutput`.

    A subclass sets `pooled_width`. If it also returns local features, it sets `level_widths` and
    adds `"levels"` to its `capabilities`.

    Args:
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    # Settings without weights, which a config may change for a pre-trained checkpoint.
    free_settings: ClassVar[tuple[str, ...]] = ()
    # Parameters that a pre-trained checkpoint may lack, or hold without their being used. A name
    # that ends in a dot stands for a whole part, which also trains when the rest is frozen.
    optional_tensors: ClassVar[tuple[str, ...]] = ()
    # Whether the pooled vector only summarises the levels, with no layers of its own after them.
    pools_levels: bool = False
    # With `compile`, each of these becomes one graph.
    compiled_methods: ClassVar[tuple[str, ...]] = ("forward",)
    # Whether CUDA graphs may replay those methods: they read no tensor's value, copy nothing from
    # the host, and draw only from torch's generator. Each class says this for itself.
    capturable: ClassVar[bool] = False

    pooled_width: int
    level_widths: tuple[int, ...] = ()
    # What heads and tasks may need: any of "pooled", "levels", "patches", "point_map", "voxels".
    capabilities: frozenset[str] = frozenset({"pooled"})
    # The fewest points that an exported network accepts. None exports it for one fixed count.
    least_points: int | None = None

    def __init__(self, channels: Mapping[str, int] | None = None) -> None:
        super().__init__()
        self.channels = dict(channels or {})  # inputs besides xyz: name to width
        self.in_width = 3 + sum(self.channels.values())

    def forward(self, batch: PointBatch) -> BackboneOutput:
        raise NotImplementedError

    @classmethod
    def kept_settings(cls, stored: Mapping[str, Any]) -> tuple[str, ...]:
        """The `free_settings` of a checkpoint's config that the user may change, but no recipe."""
        return ()

    def load_initial_weights(self) -> None:
        """Fetch what a training from scratch starts with, such as an image network's weights.

        The constructor must not, since a checkpoint has to open without them.
        """

    def freeze(self) -> None:
        """Stop the gradients of all but the optional parts, such as a new decoder."""
        parts = tuple(name for name in self.optional_tensors if name.endswith("."))
        for name, weight in self.named_parameters():
            weight.requires_grad_(name.startswith(parts))

    @torch.no_grad()
    def frozen_features(self, batch: PointBatch) -> Tensor:
        """`[B, pooled_width]` features in eval mode and float32, even during training."""
        modes = {module: module.training for module in self.modules()}
        try:
            with autocast(batch.coords.device, torch.float32):
                return self.eval()(batch).pooled
        finally:
            for module, training in modes.items():
                module.training = training

    @property
    def local_width(self) -> int:
        """Width of the features that `features_at` returns."""
        return sum(self.level_widths) + (0 if self.pools_levels else self.pooled_width)

    def features_at(self, points: Tensor, output: BackboneOutput) -> Tensor:
        """Interpolate every level at `[B, M, 3]` points, to `[B, M, local_width]`.

        The pooled vector is appended if it has layers of its own, so that a loss on these features
        reaches every weight of any backbone.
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
        """Raise if this backbone lacks a capability that the head or task named `user` needs."""
        if missing := sorted(set(needs) - self.capabilities):
            raise PcsslError(
                f"{user} needs a backbone that offers {' and '.join(missing)}, but "
                f"{type(self).__name__} offers only {', '.join(sorted(self.capabilities))}. "
                f"Choose another model.backbone, or replace {user}."
            )

    def inputs(self, batch: PointBatch) -> Tensor:
        """`[points, in_width]`: xyz, followed by the declared channels."""
        widths = {name: values.shape[1] for name, values in batch.channels.items()}
        require_channels(self.channels, widths, "A cloud of the batch")
        return torch.cat([batch.coords, *(batch.channels[name] for name in self.channels)], dim=1)

    def dense_inputs(self, batch: PointBatch) -> Tensor:
        """`inputs` as `[B, N, in_width]`. The clouds must have equal sizes."""
        return self.inputs(batch).unflatten(0, batch.dense().shape[:2])


class PatchBackbone(Backbone):
    """A backbone that runs `group`, `embed` and `encode`. Methods mask or mix in between."""

    capabilities = frozenset({"pooled", "levels", "patches"})
    compiled_methods = ("group", "embed", "encode")
    num_patches: int
    patch_size: int
    patch_radius: float | None = None  # if set, a patch is a ball and not the nearest points

    def group(self, batch: PointBatch, start: Tensor | int = 0) -> Patches:
        """Group the nearest neighbours of farthest points, sampled from index `start` on."""
        values = self.inputs(batch)
        if batch.is_dense:
            points = batch.dense()
            centers = gather(points, ops.farthest_point_sample(points, self.num_patches, start))
            neighbor_indices = self._members(centers, points)
            neighbors = gather(values.unflatten(0, points.shape[:2]), neighbor_indices)
        else:
            points, offsets = batch.coords, batch.bounds
            centers = points[ops.farthest_point_sample(points, self.num_patches, start, offsets)]
            center_offsets = [cloud * self.num_patches for cloud in range(len(offsets))]
            neighbor_indices = self._members(centers.flatten(0, 1), points, center_offsets, offsets)
            neighbors = values[neighbor_indices].unflatten(0, centers.shape[:2])
        origins = nn.functional.pad(centers, (0, values.shape[1] - 3))
        return Patches(centers, neighbors - origins[:, :, None])

    def _members(self, centers: Tensor, points: Tensor, *offsets: Any) -> Tensor:
        if self.patch_radius is None:
            return ops.knn_indices(centers, points, self.patch_size, *offsets)
        return ops.ball_query(centers, points, self.patch_radius, self.patch_size, *offsets)

    def embed(self, neighbors: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Embed `[B, G, K, C]` patches as `[B, G, width]` tokens.

        With `[B, V]` patch indices in `wanted`, return only those tokens, as `[B, V, width]`.
        """
        raise NotImplementedError

    def locate(self, coords: Tensor) -> Tensor:
        """The `[..., width]` positional embedding that `encode` uses, at `[..., 3]` coordinates."""
        raise NotImplementedError

    def encode(self, tokens: Tensor, centers: Tensor) -> BackboneOutput:
        """Encode `[B, G, width]` tokens with their `[B, G, 3]` centres, for any G."""
        raise NotImplementedError

    def forward_patches(self, patches: Patches) -> BackboneOutput:
        return self.encode(self.embed(patches.neighbors), patches.centers)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        return self.forward_patches(self.group(batch))


def build_backbone(config: Mapping[str, Any]) -> Backbone:
    """The backbone that a config names, with random weights."""
    return MODELS.build_as(Backbone, config, "model.backbone")
