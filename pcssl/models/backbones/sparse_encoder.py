"""SECOND's sparse encoder (Yan et al., 2018), in OpenPCDet's form."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.registry import MODELS

from .sparse import NormalizedConv, VoxelBackbone


@MODELS.register_module()
class SparseEncoder(VoxelBackbone):
    """SECOND's encoder: stages of sparse 3 × 3 × 3 convolutions.

    Each stage but the first begins with a stride of 2.

    Args:
        widths: Width of each stage.
        depths: Number of convolutions in each stage.
        norm_momentum: Momentum of batch normalisation.
    """

    # Its finest level has passed only the first stage, and would make poor features of points.
    capabilities = VoxelBackbone.capabilities - {"point_map"}
    free_settings = (*VoxelBackbone.free_settings, "norm_momentum")
    last_level = -1

    def __init__(
        self,
        widths: Sequence[int] = (16, 32, 64, 64),
        depths: Sequence[int] = (2, 3, 3, 3),
        norm_momentum: float = 0.01,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        if not widths or len(widths) != len(depths):
            raise PcsslError(
                f"model.backbone has {len(widths)} widths and {len(depths)} depths. Give one of "
                "each for every stage."
            )
        require_positive(widths=min(widths), depths=min(depths))
        norm, in_widths = {"eps": 1e-3, "momentum": norm_momentum}, (self.input_width, *widths)
        self.stages = nn.ModuleList(
            nn.ModuleList(
                NormalizedConv(width if index else in_width, width, 3, **norm)
                for index in range(depth)
            )
            for in_width, width, depth in zip(in_widths, widths, depths, strict=False)
        )
        self.declare_levels(widths)

    def encode(self, features: Tensor, grid: ops.Grid) -> list[tuple[ops.Grid, Tensor]]:
        levels: list[tuple[ops.Grid, Tensor]] = []
        for first, *others in (stage.children() for stage in self.stages):
            grid, entry = ops.strided_rulebook(grid, 3, 2, 1) if levels else (grid, grid)
            features = first(features, entry).relu_()
            for layer in others:
                features = layer(features, grid).relu_()
            levels.append((grid, features))
        return levels
