"""Which voxel reaches which through each tap of a sparse convolution.

Taps are numbered as in a dense kernel `[x, y, z]`, flattened.
"""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from pcssl.runtime.devices import send

from ..kernels.dispatch import kernel_op, launch, uses_kernels, uses_numba
from ..kernels.self_check import checked_kernel
from .tables import Table
from .voxels import Grid, cell_keys


@dataclass(frozen=True, eq=False)
class Rulebook:
    """Which input voxel reaches which output voxel through each tap of a kernel.

    Args:
        backward: The same pairs, from target to source. None if that is `forward` with its taps
            in reverse, as on a grid that stays the same.
    """

    forward: Table
    backward: Table | None = None

    @property
    def reverse(self) -> Table:
        """The table that has a row for each source."""
        return self.forward if self.backward is None else self.backward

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
        find = _table if uses_kernels(keys) else _table_torch
        grid.memory[name] = Rulebook(Table(find(keys, columns, kernel_size)))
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
    if uses_numba(grid.cells) and (kernel_size, stride, padding) == (2, 2, 0):
        return _halved(grid)
    shifted = grid.cells[:, 1:] + padding
    # A voxel lies in the window of the cell that holds it, and in those of some before that.
    back = send(list(product(range(-(-kernel_size // stride)), repeat=3)), device)
    places, taps = (shifted // stride)[:, None] - back, (shifted % stride)[:, None] + stride * back
    sources, choice = (taps < kernel_size).all(dim=2).nonzero().T
    cells = torch.cat([grid.cells[sources, :1], places[sources, choice]], dim=1)
    coarse, targets = Grid.of(cells, len(grid.sizes))
    x, y, z = taps[sources, choice].T
    tap = (x * kernel_size + y) * kernel_size + z

    def table(num_rows: int, to_rows: Tensor, from_rows: Tensor) -> Table:
        rows = torch.full((num_rows, kernel_size**3), -1, dtype=torch.int32, device=device)
        return Table(rows.index_put_((to_rows, tap), from_rows.int()))

    return coarse, Rulebook(table(len(coarse), targets, sources), table(count, sources, targets))


def _halved(grid: Grid) -> tuple[Grid, Rulebook]:
    from ..kernels.numba_sparse import halve_cells, link_parents

    cells = grid.cells.numpy()
    coarse, parents = Grid.of(torch.from_numpy(halve_cells(cells)), len(grid.sizes))
    tables = map(torch.from_numpy, link_parents(cells, parents.numpy(), len(coarse)))
    return coarse, Rulebook(*map(Table, tables))


def _table_torch(keys: Tensor, columns: Tensor, height: int) -> Tensor:
    """`[voxels, taps]`: the row at each tap, or -1. `columns` lead to their lowest cells' keys."""
    steps = (columns[:, None] + torch.arange(height, device=keys.device)).flatten()
    wanted = keys[:, None] + steps
    rows = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
    return rows.masked_fill_(keys[rows] != wanted, -1)


@kernel_op("neighbor_table")
def _table(keys: Tensor, columns: Tensor, height: int) -> Tensor:
    from ..kernels.numba_sparse import find_neighbors

    table = torch.empty(len(keys), len(columns) * height, dtype=torch.int32)
    launch(find_neighbors, len(keys), 8 * table.numel(), keys, columns, table)
    return table


def _probe(keys: Tensor, columns: Tensor, height: int) -> tuple[Tensor, Tensor, int]:
    drawn = torch.randint(900, (400,), generator=torch.Generator().manual_seed(0)).unique()
    return drawn.to(keys), 7 * torch.arange(len(columns)).to(columns) - 30, height


_table_triton = checked_kernel(
    "triton_sparse", "neighbor_table", _table_torch, _probe, lambda keys, columns, height: height
)
torch.library.register_kernel(_table, "cuda", _table_triton)
