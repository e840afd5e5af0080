"""Part scores for every point, given the cloud's category."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.models.backbones import Backbone
from pcssl.models.layers import MLP, Dense
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch
from pcssl.structures.point_batch import bounds_of

from .base import Head


class PartHead(Head):
    """Base class of part-segmentation heads.

    `forward` maps a batch, the backbone's output and `[B]` categories to `[points, parts]` logits.
    """

    needs = ("levels",)

    def __init__(self, loss: Mapping[str, Any] | None) -> None:
        super().__init__(loss or {"type": "CrossEntropyLoss"})

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.pooled_width, "level_widths": backbone.level_widths}


def _interpolate(level: FeatureLevel, coords: Tensor, sizes: Sequence[int]) -> Tensor:
    """The level's features, interpolated to other points of the same clouds."""
    bounds, level_bounds = bounds_of(sizes), bounds_of(level.sizes)
    return ops.interpolate(coords, level.coords, level.features, bounds, level_bounds)


def _at_points(level: FeatureLevel, batch: PointBatch, point_map: Tensor | None) -> Tensor:
    if point_map is None:
        return _interpolate(level, batch.coords, batch.sizes)
    return level.features.index_select(0, point_map)


@MODELS.register_module()
class PartMLPHead(PartHead):
    """Point-MAE's part-segmentation head: an MLP on each point's local and global features.

    The local features are all levels, interpolated at the point. The global ones are the pooled
    vector and an embedding of the category.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        level_widths: Widths of the backbone's feature levels. A task sets them.
        pools_levels: Use the maximum and mean of all levels in place of the pooled vector. The task
            takes it from the backbone.
        num_categories: Number of object categories. The task sets it.
        out_width: Number of parts. The task sets it.
        local_widths: Widths of the MLP on the local features alone.
        widths: Widths of the MLP on local and global features together.
        dropout: Dropout rate in that MLP: one value, or one for each layer.
        category_width: Width of the category's embedding.
        coords: Add a point's coordinates to its local features.
        activation: The activation: `relu`, `leaky_relu` or `gelu`.
        bias: Give the linear layers a bias.
        loss: Config of `self.loss`. By default `CrossEntropyLoss`.
    """

    def __init__(
        self,
        in_width: int,
        level_widths: Sequence[int],
        pools_levels: bool,
        num_categories: int,
        out_width: int,
        local_widths: Sequence[int] = (1536, 1024),
        widths: Sequence[int] = (512, 256),
        dropout: float | Sequence[float] = (0.5, 0.0),
        category_width: int = 64,
        coords: bool = True,
        activation: str = "relu",
        bias: bool = True,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        if not widths:
            raise PcsslError("model.head.widths needs at least one width.")
        self.pools_levels, self.coords = pools_levels, coords
        self.category = Dense(num_categories, category_width, "leaky_relu", bias=False)
        local_width = sum(level_widths) + (3 if coords else 0)
        self.local = MLP((local_width, *local_widths), activation, bias)
        global_width = (2 * sum(level_widths) if pools_levels else in_width) + category_width
        self.joint = MLP(
            (self.local.out_width + global_width, *widths), activation, bias, True, dropout
        )
        self.out = nn.Linear(widths[-1], out_width, bias)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {**super().sizes_for(backbone), "pools_levels": backbone.pools_levels}

    def forward(self, batch: PointBatch, output: BackboneOutput, categories: Tensor) -> Tensor:
        maps = [output.point_map] + [None] * (len(output.levels) - 1)
        local = [
            _at_points(level, batch, rows) for level, rows in zip(output.levels, maps, strict=True)
        ]
        local = self.local(torch.cat([batch.coords, *local] if self.coords else local, dim=1))

        global_parts = [output.pooled]
        if self.pools_levels:
            levels = [level.dense() for level in output.levels]
            global_parts = [tokens.amax(dim=1) for tokens in levels]
            global_parts += [tokens.mean(dim=1) for tokens in levels]
        one_hot = functional.one_hot(categories, self.category.linear.in_features)
        global_parts.append(self.category(one_hot.float()))

        # The first layer's term for the global features is computed once a cloud.
        weight, bias = self.joint.first.weight, self.joint.first.bias
        shared = functional.linear(
            torch.cat(global_parts, dim=1), weight[:, self.local.out_width :], bias
        )
        joined = functional.linear(local, weight[:, : self.local.out_width])
        return self.out(self.joint.finish(joined + batch.per_point(shared)))


@MODELS.register_module()
class PropagationHead(PartHead):
    """PointNet++'s part-segmentation head: feature propagation from coarse levels to points.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        level_widths: Widths of the backbone's feature levels. A task sets them.
        num_categories: Number of object categories. The task sets it.
        out_width: Number of parts. The task sets it.
        widths: MLP widths for each level, coarse to fine, and then for the input points.
        dropout: Dropout rate before the last layer.
        loss: Config of `self.loss`. By default `CrossEntropyLoss`.
    """

    def __init__(
        self,
        in_width: int,
        level_widths: Sequence[int],
        num_categories: int,
        out_width: int,
        widths: Sequence[Sequence[int]] = ((256, 256), (256, 128), (128, 128, 128)),
        dropout: float = 0.5,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        if len(widths) != len(level_widths) + 1:
            raise PcsslError(
                f"model.head.widths lists {len(widths)} MLPs, but a backbone of "
                f"{len(level_widths)} levels needs {len(level_widths) + 1}. Change it, or use "
                "PartMLPHead, which fits every backbone."
            )
        self.num_categories = num_categories
        # The last skip holds xyz twice, as coordinates and as input features, like the common port.
        skips = (*reversed(level_widths), num_categories + 6)
        coarse_widths = (in_width, *(mlp_widths[-1] for mlp_widths in widths))
        self.steps = nn.ModuleList(
            MLP((skip + width, *mlp_widths))
            for skip, width, mlp_widths in zip(skips, coarse_widths, widths, strict=False)
        )
        self.hidden = Dense(coarse_widths[-1], coarse_widths[-1], dropout=dropout)
        self.out = nn.Linear(coarse_widths[-1], out_width)

    def forward(self, batch: PointBatch, output: BackboneOutput, categories: Tensor) -> Tensor:
        one_hot = batch.per_point(functional.one_hot(categories, self.num_categories))
        inputs = torch.cat([one_hot, batch.coords, batch.coords], dim=1)
        skips = [*reversed(output.levels), FeatureLevel(batch.coords, inputs, batch.sizes)]
        coarser = FeatureLevel(
            batch.coords.new_zeros(len(batch), 3), output.pooled, (1,) * len(batch)
        )
        for step, skip in zip(self.steps, skips, strict=True):
            upsampled = _interpolate(coarser, skip.coords, skip.sizes)
            coarser = skip._replace(features=step(torch.cat([skip.features, upsampled], dim=1)))
        return self.out(self.hidden(coarser.features))
