"""Decoders from one vector to a whole cloud."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import require_positive
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.registry import MODELS

from .base import Head


def plain_mlp(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers with a ReLU between each two."""
    require_positive(widths=min(widths))
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


class Fold(nn.Module):
    """A folding operation: an MLP on each point, concatenated with its cloud's code."""

    def __init__(
        self, code_width: int, in_width: int, widths: Sequence[int], out_width: int, norm: bool
    ) -> None:
        super().__init__()
        require_positive(widths=min(widths, default=0))
        self.hidden = MLP((code_width + in_width, *widths), norm=norm)
        self.out = nn.Linear(widths[-1], out_width)

    def forward(self, codes: Tensor, points: Tensor) -> Tensor:
        """`[B, code_width]` and `[B, N, in_width]` to `[B, N, out_width]`."""
        first = self.hidden.first
        code_weight, point_weight = first.weight.split([codes.shape[1], points.shape[2]], dim=1)
        # The code's term is the same for all points, so it is computed once.
        shared = functional.linear(codes, code_weight, first.bias)[:, None]
        hidden = self.hidden.finish(functional.linear(points, point_weight) + shared)
        return self.out(hidden).float()


def _grid(side: int, half_width: float) -> Tensor:
    require_positive(grid=side)
    return torch.cartesian_prod(*[torch.linspace(-half_width, half_width, side)] * 2)


@MODELS.register_module()
class FoldingDecoder(Head):
    """FoldingNet's decoder, which folds a flat square grid twice into a cloud.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        out_width: Number of coordinates of a decoded point.
        grid: Number of points along each side of the grid.
        widths: Hidden widths of each folding MLP.
        loss: Config of `self.loss`. By default `ChamferLoss`.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.

    Example:

        >>> FoldingDecoder(in_width=64, grid=10)(torch.randn(2, 64)).shape
        torch.Size([2, 100, 3])
    """

    grid: Tensor

    def __init__(
        self,
        in_width: int,
        out_width: int = 3,
        grid: int = 45,
        widths: Sequence[int] = (512, 512),
        loss: Mapping[str, Any] | None = None,
        init: str | None = None,
    ) -> None:
        super().__init__(loss or {"type": "ChamferLoss"})
        self.register_buffer("grid", _grid(grid, 0.3), persistent=False)
        self.first = Fold(in_width, 2, widths, out_width, norm=False)
        self.second = Fold(in_width, out_width, widths, out_width, norm=False)
        init_linear_layers(self, init)

    def folds(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The `[B, grid², out_width]` points after the first fold, and after the second."""
        once = self.first(codes, self.grid.expand(len(codes), -1, -1))
        return once, self.second(codes, once)

    def forward(self, codes: Tensor) -> Tensor:
        """`[B, in_width]` codes to `[B, grid², out_width]` points."""
        return self.folds(codes)[1]


@MODELS.register_module()
class CoarseToFineDecoder(Head):
    """PCN's decoder (Yuan et al., 2018): coarse points, and a folded grid around each.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        coarse: Number of coarse points.
        grid: Number of points along each side of a coarse point's grid.
        half_width: Half the side of that grid, in the data's unit.
        widths: Hidden widths of the MLP that predicts the coarse points.
        fine_widths: Hidden widths of the folding MLP.
        norm: Use batch normalisation in the folding MLP.
        loss: Config of `self.loss`. By default `ChamferLoss` with `squared=False`.

    Example:

        >>> coarse, fine = CoarseToFineDecoder(in_width=64, coarse=16)(torch.randn(2, 64))
        >>> coarse.shape, fine.shape
        (torch.Size([2, 16, 3]), torch.Size([2, 256, 3]))
    """

    grid: Tensor

    def __init__(
        self,
        in_width: int,
        coarse: int = 1024,
        grid: int = 4,
        half_width: float = 0.05,
        widths: Sequence[int] = (1024, 1024),
        fine_widths: Sequence[int] = (512, 512),
        norm: bool = False,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss or {"type": "ChamferLoss", "squared": False})
        self.register_buffer("grid", _grid(grid, half_width), persistent=False)
        self.coarse = plain_mlp((in_width, *widths, 3 * coarse))
        self.fine = Fold(in_width, 2 + 3, fine_widths, 3, norm)

    def forward(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, in_width]` codes to `[B, coarse, 3]` and `[B, coarse × grid², 3]` points."""
        coarse = self.coarse(codes).float().unflatten(1, (-1, 3))
        centers = coarse.repeat_interleave(len(self.grid), dim=1)
        grids = self.grid.repeat(coarse.shape[1], 1).expand(len(codes), -1, -1)
        return coarse, centers + self.fine(codes, torch.cat([grids, centers], dim=2))
