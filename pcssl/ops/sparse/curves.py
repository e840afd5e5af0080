"""Space-filling curves, which serialise cells so that consecutive ones lie close together."""

import torch
from torch import Tensor

BITS = 16  # of each coordinate


def z_order(cells: Tensor) -> Tensor:
    """The `[N]` Morton codes of `[N, 3]` cells, whose coordinates are from 0 to below 2¹⁶."""
    for shift, mask in (
        (16, 0x0000FF0000FF),
        (8, 0x00F00F00F00F),
        (4, 0x0C30C30C30C3),
        (2, 0x249249249249),
    ):
        cells = (cells | cells << shift) & mask
    return cells[:, 0] << 2 | cells[:, 1] << 1 | cells[:, 2]


def hilbert_order(cells: Tensor) -> Tensor:
    """The `[N]` Hilbert codes of `[N, 3]` cells, by Skilling's method (2004)."""
    axes = list(cells.int().T.contiguous())
    for bit in range(BITS - 1, 0, -1):
        below = (1 << bit) - 1
        for axis in range(3):
            is_set = axes[axis] >> bit & 1
            swapped = (axes[0] ^ axes[axis]) & below * (1 - is_set)
            axes[axis] = axes[axis] ^ swapped
            axes[0] = axes[0] ^ swapped ^ below * is_set
    code = z_order(torch.stack(axes, dim=1).long())
    for shift in (1, 2, 4, 8, 16, 32):  # from Gray's code
        code = code ^ code >> shift
    return code
