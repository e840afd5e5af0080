"""A sparse convolution's neighbour table, and the forms in which each back end reads it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_TILE_ROWS = 128
_SORTED_TAPS = 31  # which fit the bits of an int32


class Rules(NamedTuple):
    """The pairs of rows, tap by tap, for plain PyTorch."""

    sources: Tensor
    targets: Tensor
    counts: list[int]  # the number of pairs of each tap
    by_target: Tensor  # the pairs' indices, sorted by target
    starts: Tensor  # where each target's pairs start in `by_target`


class Pairs(NamedTuple):
    """All pairs of rows, tap by tap."""

    targets: Tensor
    sources: Tensor
    starts: Tensor  # [taps + 1]


class Tiles(NamedTuple):
    """The targets in tiles of rows that use similar taps, so that a tile can skip the others."""

    targets: Tensor  # [tiles, rows]; -1 pads the last tile
    sources: Tensor  # [tiles, taps, rows], in the order of `active`
    active: Tensor  # [tiles, taps]: first the taps that reach any row of the tile
    num_active: Tensor  # [tiles]


@dataclass(frozen=True, eq=False)
class Table:
    """For each target and tap, the source's row or -1. Its other forms are made on first use."""

    rows: Tensor  # [targets, taps] int32

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def rules(self) -> Rules:
        (targets, sources, tap_starts), per_target = self.pairs, (self.rows >= 0).sum(dim=1)
        starts, order = per_target.cumsum(dim=0) - per_target, targets.argsort(stable=True)
        return Rules(sources, targets, tap_starts.diff().tolist(), order.int(), starts.int())

    @cached_property
    def pairs(self) -> Pairs:
        taps, targets = (self.rows.T >= 0).nonzero().T.contiguous()
        numbers = torch.arange(self.rows.shape[1] + 1, device=self.rows.device)
        return Pairs(targets.int(), self.rows[targets, taps], torch.searchsorted(taps, numbers))

    @cached_property
    def tiles(self) -> Tiles:
        count, taps = self.rows.shape
        powers = torch.arange(min(taps, _SORTED_TAPS), dtype=torch.int32, device=self.rows.device)
        masks = ((self.rows[:, :_SORTED_TAPS] >= 0) * 2**powers).sum(dim=1, dtype=torch.int32)
        for shift in (1, 2, 4, 8, 16):  # to their places in the Gray code, where one tap changes
            masks ^= masks >> shift
        order, spare = masks.argsort(stable=True), -count % _TILE_ROWS
        rows = functional.pad(self.rows[order], (0, 0, 0, spare), value=-1)
        sources = rows.view(-1, _TILE_ROWS, taps).mT
        is_active = sources.amax(dim=2) >= 0
        active = is_active.byte().argsort(dim=1, descending=True, stable=True)
        return Tiles(
            functional.pad(order.int(), (0, spare), value=-1).view(-1, _TILE_ROWS),
            sources.gather(1, active[..., None].expand_as(sources)).contiguous(),
            active.int(),
            is_active.sum(dim=1, dtype=torch.int32),
        )
