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
    """Maps a batch, the backbone's output for it and `[B]` categories to `[points, parts]`."""

    needs = ("levels",)

    def __init__(self, loss: Mapping[str, Any] | None) -> None:
        super().__init__(loss or {"type": "CrossEntropyLoss"})

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.pooled_width, "level_widths": backbone.level_widths}


def _carry(level: FeatureLevel, coords: Tensor, sizes: Sequence[int]) -> Tensor:
    """The level's features, interpolated to other points of the same clouds."""
    own, theirs = bounds_of(sizes), bounds_of(level.sizes)
    return ops.interpolate(coords, level.coords, level.features, own, theirs)


def _at_points(level: FeatureLevel, batch: PointBatch, point_map: Tensor | None) -> Tensor:
    if point_map is None:
        return _carry(level, batch.coords, batch.sizes)
    return level.features.index_select(0, point_map)


@MODELS.register_module()
class PartMLPHead(PartHead):
    """Every level at every point, beside a vector of the whole cloud. By default Point-MAE's head.

    That vector is the pooled one, or the maximum ‖ mean of all levels if the backbone does no more
    than pool them; then a code of the category.

    Args:
        local_widths: Of an MLP on each point's own features, before the cloud's join them.
        widths, dropout: Of the MLP after that.
        coords: Count a point's coordinates among its features.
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
        self.local = MLP((3 * coords + sum(level_widths), *local_widths), activation, bias)
        whole_width = (2 * sum(level_widths) if pools_levels else in_width) + category_width
        self.joint = MLP(
            (self.local.out_width + whole_width, *widths), activation, bias, True, dropout
        )
        self.out = nn.Linear(widths[-1], out_width, bias)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {**super().sizes_for(backbone), "pools_levels": backbone.pools_levels}

    def forward(self, batch: PointBatch, output: BackboneOutput, categories: Tensor) -> Tensor:
        maps = [output.point_map] + [None] * (len(output.levels) - 1)
        local = [
            _at_points(*each) for each in zip(output.levels, [batch] * len(maps), maps, strict=True)
        ]
        local = self.local(torch.cat([batch.coords, *local] if self.coords else local, dim=1))

        whole = [output.pooled]
        if self.pools_levels:
            tokens = [level.dense() for level in output.levels]
            whole = [each.amax(dim=1) for each in tokens] + [each.mean(dim=1) for each in tokens]
        whole.append(
            self.category(functional.one_hot(categories, self.category.linear.in_features).float())
        )

        # The cloud's share of the first layer is the same for all its points.
        weight, bias = self.joint.first.weight, self.joint.first.bias
        shared = functional.linear(torch.cat(whole, dim=1), weight[:, self.local.out_width :], bias)
        joined = functional.linear(local, weight[:, : self.local.out_width]) + batch.per_point(
            shared
        )
        return self.out(self.joint.finish(joined))


@MODELS.register_module()
class PropagationHead(PartHead):
    """PointNet++'s decoder: from the pooled vector through each level to the points.

    Args:
        widths: An MLP for each level, coarse to fine, and one for the points.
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
        carried = (in_width, *(each[-1] for each in widths))
        self.steps = nn.ModuleList(
            MLP((skip + width, *own))
            for skip, width, own in zip(skips, carried, widths, strict=False)
        )
        self.hidden = Dense(carried[-1], carried[-1], dropout=dropout)
        self.out = nn.Linear(carried[-1], out_width)

    def forward(self, batch: PointBatch, output: BackboneOutput, categories: Tensor) -> Tensor:
        codes = batch.per_point(functional.one_hot(categories, self.num_categories))
        inputs = torch.cat([codes, batch.coords, batch.coords], dim=1)
        skips = [*reversed(output.levels), FeatureLevel(batch.coords, inputs, batch.sizes)]
        below = FeatureLevel(
            batch.coords.new_zeros(len(batch), 3), output.pooled, (1,) * len(batch)
        )
        for step, skip in zip(self.steps, skips, strict=True):
            joined = torch.cat([skip.features, _carry(below, skip.coords, skip.sizes)], dim=1)
            below = skip._replace(features=step(joined))
        return self.out(self.hidden(below.features))
