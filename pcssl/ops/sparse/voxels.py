"""Sparse grids: the cells that points occupy, and pooling onto them."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.runtime.devices import send

from ..kernels.dispatch import uses_numba
from ..points.cells import groups_of
from ..points.packing import Offsets, pack

_MAX_CELLS = 2**62


@dataclass(frozen=True, eq=False)
class Grid:
    """The occupied cells of a batch, packed by cloud, and sorted by x, y and z within each."""

    cells: Tensor  # [voxels, 4] int64: cloud, x, y, z
    sizes: tuple[int, ...]
    # A cache of this grid's rulebooks.
    memory: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Tensor, clouds: int) -> tuple["Grid", Tensor]:
        """Build from unsorted `[N, 4]` cells with repeats. Also return each one's voxel index."""
        if uses_numba(keys := cell_keys(cells)[0]):
            firsts, rows = map(torch.from_numpy, groups_of(keys.numpy()))
            distinct = cells.index_select(0, firsts)
        else:
            keys, rows = keys.unique(return_inverse=True)
            distinct = cells.new_empty(len(keys), 4).index_copy_(0, rows, cells)
        numbers = torch.arange(clouds + 1, device=cells.device)
        sizes = torch.searchsorted(distinct[:, 0].contiguous(), numbers).diff()
        return cls(distinct, tuple(sizes.tolist())), rows

    def __len__(self) -> int:
        return len(self.cells)

    def coarser(self, stride: int = 2) -> tuple["Grid", Tensor]:
        """The grid of cells that many times as wide, and each present cell's row in it."""
        return Grid.of(self.cells // send([1, *[stride] * 3], self.cells.device), len(self.sizes))


def cell_keys(cells: Tensor, margin: int = 0) -> tuple[Tensor, list[int]]:
    """Integer keys that sort as the cells do, and the stride of each of the four columns.

    Keys stay unique for cells up to `margin` outside the occupied range.
    """
    low, high = torch.stack(cells.T.contiguous().aminmax(dim=1)).tolist()
    spans = [last - first + 1 + margin for first, last in zip(low, high, strict=True)]
    if prod(spans) > _MAX_CELLS:
        raise PcsslError(
            f"These clouds span {' × '.join(f'{span:,}' for span in spans[1:])} voxels, which is "
            "too many to number. Raise the voxel size, or remove far outliers."
        )
    strides = [prod(spans[axis + 1 :]) for axis in range(4)]
    keys = cells[:, 3] - low[3]
    for axis in range(3):
        keys.add_(cells[:, axis] - low[axis], alpha=strides[axis])
    return keys, strides


def in_cells(lengths: Tensor, size: float) -> Tensor:
    """`lengths / size`, rounded alike on every device.

    CUDA would multiply by a Python number's reciprocal, which moves points across cells' borders.
    """
    return lengths / lengths.new_full((), size)


def voxelize(points: Tensor, size: float, offsets: Offsets | None = None) -> tuple[Grid, Tensor]:
    """The cubes of side `size` that hold points, and for each point the row of its cube.

    Args:
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`. A corner of the grid lies
            at their origin.
    """
    if not size > 0:
        raise ValueError(f"size must be positive, not {size}")
    packed, bounds, _ = pack(points.detach(), offsets)
    clouds = torch.repeat_interleave(bounds.diff(), output_size=len(packed))
    # A point that is not finite must spoil its features, which the loop notices, and not the grid.
    places = in_cells(packed, size).floor().nan_to_num(0, 0, 0).clamp(-(2**60), 2**60).long()
    return Grid.of(torch.cat([clouds[:, None], places], dim=1), len(bounds) - 1)


def grid_pool(features: Tensor, rows: Tensor, count: int, reduce: str = "mean") -> Tensor:
    """Pool `[N, C]` features into `[count, C]` by their voxel `rows`, with `mean` or `max`."""
    pooled = features.new_zeros(count, features.shape[1])
    if reduce == "max":
        places = rows[:, None].expand_as(features)
        # Not include_self=False: torch would still give the initial 0 a share of a tie's gradient.
        return pooled.fill_(-torch.inf).scatter_reduce(0, places, features, "amax")
    if reduce != "mean":
        raise ValueError(f"reduce must be 'mean' or 'max', not {reduce!r}")
    counts = rows.new_zeros(count).index_add_(0, rows, torch.ones_like(rows))
    if features.is_cuda:  # where index_add_ sums in no fixed order
        return pooled.index_put_((rows,), features, accumulate=True) / counts[:, None]
    return pooled.index_add_(0, rows, features) / counts[:, None]
