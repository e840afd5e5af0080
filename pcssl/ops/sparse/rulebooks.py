"""Which voxel reaches which through each tap of a sparse convolution.

Taps are numbered as in a dense kernel `[x, y, z]`, flattened.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from pcssl.runtime.devices import send

from ..kernels.dispatch import launch, uses_numba
from .voxels import Grid, cell_keys

# On the CPU, targets are processed in blocks that fit in the cache. A GPU takes all at once.
_TARGETS_AT_ONCE = 8192


class Rules(NamedTuple):
    """The pairs of rows that lead to one block of targets, tap by tap."""

    sources: Tensor
    targets: Tensor  # counted within the block
    counts: list[int]  # the number of pairs of each tap
    by_target: Tensor  # the pairs' indices, sorted by target
    starts: Tensor  # where each target's pairs start in `by_target`


@dataclass(frozen=True, eq=False)
class Rulebook:
    """Which input voxel reaches which output voxel through each tap of a kernel.

    Args:
        backward: The same pairs, from target to source. None if that is `forward` with its taps
            in reverse, as on a grid that stays the same.
    """

    forward: list[Rules]
    backward: list[Rules] | None = None

    def transposed(self) -> "Rulebook":
        """The rulebook of the transposed convolution, back to the strided one's input grid."""
        assert self.backward is not None
        return Rulebook(self.backward, self.forward)


def submanifold_rulebook(grid: Grid, kernel_size: int) -> Rulebook:
    """The rulebook from a grid to itself. It is cached on the grid."""
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd and positive, not {kernel_size}")
    if (name := ("submanifold", kernel_size)) not in grid.memory:
        reach = kernel_size // 2
        keys, (_, along_x, along_y, _) = cell_keys(grid.cells, reach)
        around = product(range(-reach, reach + 1), repeat=2)
        columns = send([x * along_x + y * along_y - reach for x, y in around], keys.device)
        find = _table if uses_numba(keys) else _table_torch
        grid.memory[name] = Rulebook(_rules_of(find(keys, columns, kernel_size)))
    return grid.memory[name]


def strided_rulebook(
    grid: Grid, kernel_size: int = 2, stride: int = 2, padding: int = 0
) -> tuple[Grid, Rulebook]:
    """The output grid and the rulebook of a strided convolution.

    The grid has every cell whose kernel window holds an input voxel.
    """
    if not 1 <= stride <= kernel_size:
        raise ValueError(f"stride must be from 1 to kernel_size, not {stride}")
    device, count = grid.cells.device, len(grid)
    shifted = grid.cells[:, 1:] + padding
    # A voxel lies in the window of the cell that holds it, and in those of some before that.
    back = send(list(product(range(-(-kernel_size // stride)), repeat=3)), device)
    places, taps = (shifted // stride)[:, None] - back, (shifted % stride)[:, None] + stride * back
    sources, choice = (taps < kernel_size).all(dim=2).nonzero().T
    cells = torch.cat([grid.cells[sources, :1], places[sources, choice]], dim=1)
    coarse, targets = Grid.of(cells, len(grid.sizes))
    x, y, z = taps[sources, choice].T
    tap = (x * kernel_size + y) * kernel_size + z

    def rules(num_rows: int, to_rows: Tensor, from_rows: Tensor) -> list[Rules]:
        table = torch.full((num_rows, kernel_size**3), -1, dtype=torch.int32, device=device)
        return _rules_of(table.index_put_((to_rows, tap), from_rows.int()))

    return coarse, Rulebook(rules(len(coarse), targets, sources), rules(count, sources, targets))


def _table_torch(keys: Tensor, columns: Tensor, height: int) -> Tensor:
    """`[voxels, taps]`: the row at each tap, or -1. `columns` lead to their lowest cells' keys."""
    steps = (columns[:, None] + torch.arange(height, device=keys.device)).flatten()
    wanted = keys[:, None] + steps
    rows = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
    return rows.masked_fill_(keys[rows] != wanted, -1)


@torch.library.custom_op("pcssl::neighbor_table", mutates_args=(), device_types="cpu")
def _table(keys: Tensor, columns: Tensor, height: int) -> Tensor:
    from ..kernels.numba_sparse import find_neighbors

    table = torch.empty(len(keys), len(columns) * height, dtype=torch.int32)
    launch(find_neighbors, len(keys), 8 * table.numel(), keys, columns, table)
    return table


def _rules_of(table: Tensor) -> list[Rules]:
    blocks = table.split(_TARGETS_AT_ONCE) if table.is_cpu else [table]
    listed = map(_pairs if uses_numba(table) else _pairs_torch, blocks)
    return [
        Rules(sources, targets, counts.tolist(), *rest)
        for sources, targets, counts, *rest in listed
    ]


def _pairs_torch(table: Tensor) -> list[Tensor]:
    present = table >= 0
    taps, targets = present.T.nonzero().T
    per_target = present.sum(dim=1)
    starts, order = per_target.cumsum(dim=0) - per_target, targets.argsort(stable=True)
    return [table[targets, taps], targets.int(), present.sum(dim=0), order.int(), starts.int()]


@torch.library.custom_op("pcssl::pairs_of_table", mutates_args=(), device_types="cpu")
def _pairs(table: Tensor) -> list[Tensor]:
    from ..kernels.numba_sparse import list_pairs

    return [torch.from_numpy(array) for array in list_pairs(table.numpy())]
