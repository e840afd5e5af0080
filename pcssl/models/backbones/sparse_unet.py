"""The sparse residual U-Net (Choy et al., 2019), as in PointContrast and in Pointcept."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_choice, require_positive
from pcssl.models.initialization import checked_std
from pcssl.registry import MODELS

from .sparse import NormalizedConv, VoxelBackbone

# The stem's kernel, and the settings of batch normalisation.
_VARIANTS: dict[str, tuple[int, dict[str, float]]] = {
    "sr_unet": (3, {"eps": 1e-5, "momentum": 0.05}),
    "spunet": (5, {"eps": 1e-3, "momentum": 0.01}),
}


class _Block(nn.Module):
    def __init__(self, in_width: int, width: int, **norm: float) -> None:
        super().__init__()
        self.first = NormalizedConv(in_width, width, 3, **norm)
        self.second = NormalizedConv(width, width, 3, **norm)
        self.shortcut = None if in_width == width else NormalizedConv(in_width, width, 1, **norm)

    def forward(self, features: Tensor, grid: ops.Grid) -> Tensor:
        residual = self.shortcut(features, grid) if self.shortcut else features
        return self.second(self.first(features, grid, relu=True), grid, True, residual)


class _Stage(nn.Module):
    """A strided or transposed convolution (`move`), the skip connection, then residual blocks.

    Without blocks, a 1 × 1 × 1 convolution (`join`) gives the output its width.
    """

    def __init__(
        self, in_width: int, mid_width: int, skip: int, width: int, depth: int, **norm: float
    ) -> None:
        super().__init__()
        self.move = NormalizedConv(in_width, mid_width, 2, **norm)
        self.blocks = nn.ModuleList(
            _Block(width if index else mid_width + skip, width, **norm) for index in range(depth)
        )
        needs_join = not depth and mid_width + skip != width
        self.join = NormalizedConv(mid_width + skip, width, 1, **norm) if needs_join else None

    def forward(
        self, features: Tensor, rulebook: ops.Rulebook, grid: ops.Grid, skip: Tensor | None = None
    ) -> Tensor:
        features = self.move(features, rulebook, relu=True)
        if skip is not None:
            features = torch.cat([features, skip], dim=1)
        for block in self.blocks:
            features = block(features, grid)
        return self.join(features, grid, relu=True) if self.join else features


@MODELS.register_module()
class SparseUNet(VoxelBackbone):
    """A sparse residual U-Net: Pointcept's SpUNet, or PointContrast's SR-UNet (MinkUNet).

    The defaults are the papers' size. Its levels are those of the decoder, fine to coarse, and then
    the encoder's last.

    Args:
        variant: In `sr_unet` (Res16UNet34C) a stage's first block widens the features. In `spunet`
            its strided convolution does, and the stem's kernel is 5 and not 3.
        stem_width: Width of the first convolution.
        widths: Widths of the encoder stages, followed by those of as many decoder stages.
        depths: Number of residual blocks in each of those stages.
        norm_momentum: Momentum of batch normalisation. By default 0.05 in `sr_unet` and 0.01 in
            `spunet`, which suit long trainings.
        init_std: Draw the submanifold convolutions' weights from a normal of this standard
            deviation, as Pointcept does. By default they start like PyTorch's dense layers.
    """

    free_settings = (*VoxelBackbone.free_settings, "norm_momentum", "init_std")

    def __init__(
        self,
        variant: str = "spunet",
        stem_width: int = 32,
        widths: Sequence[int] = (32, 64, 128, 256, 256, 128, 96, 96),
        depths: Sequence[int] = (2, 3, 4, 6, 2, 2, 2, 2),
        norm_momentum: float | None = None,
        init_std: float | str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_choice("model.backbone.variant", variant, _VARIANTS)
        if not widths or len(widths) % 2 or len(widths) != len(depths):
            raise PcsslError(
                "model.backbone.widths and depths must list the stages down and as many up, not "
                f"{len(widths)} and {len(depths)}."
            )
        require_positive(stem_width=stem_width, widths=min(widths))
        kernel_size, norm = _VARIANTS[variant]
        norm = norm | ({} if norm_momentum is None else {"momentum": norm_momentum})
        self.stem = NormalizedConv(self.input_width, stem_width, kernel_size, **norm)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        before, count = (stem_width, *widths), len(widths) // 2
        for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            if index < count:
                mid_width = width if variant == "spunet" else before[index]
                self.down.append(_Stage(before[index], mid_width, 0, width, depth, **norm))
            else:
                skip = before[2 * count - 1 - index]
                self.up.append(_Stage(before[index], width, skip, width, depth, **norm))
        self.declare_levels(widths[count - 1 :][::-1])
        if (std := checked_std(init_std)) is not None:
            strided = {stage.move for stage in (*self.down, *self.up)}
            for layer in self.modules():
                if isinstance(layer, NormalizedConv) and layer not in strided:
                    nn.init.normal_(layer.conv.weight, std=std)

    def encode(self, features: Tensor, grid: ops.Grid) -> list[tuple[ops.Grid, Tensor]]:
        features, skips = self.stem(features, grid, relu=True), []
        for stage in self.down:
            coarse, rulebook = ops.strided_rulebook(grid)
            skips.append((rulebook.transposed(), grid, features))
            grid, features = coarse, stage(features, rulebook, coarse)
        levels = [(grid, features)]
        for stage, skip in zip(self.up, reversed(skips), strict=True):
            levels.append((skip[1], stage(levels[-1][1], *skip)))
        return levels[::-1]
