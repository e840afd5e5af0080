"""PointGST (Liang et al., 2024): adapters in the spectrum of the patches' graph."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import PcsslError, require_count
from pcssl.models.backbones import Backbone, PointTransformer
from pcssl.ops.points.neighbors import gather
from pcssl.ops.sparse.curves import BITS, z_order
from pcssl.registry import MODELS

from .base import Adapter

_CELLS = 100  # of the z-order, in a unit of length


def fourier_basis(centers: Tensor) -> Tensor:
    """`[B, G, G]`: as rows, the eigenvectors of the normalised Laplacian among `[B, G, 3]` points.

    An edge weighs the cloud's least distance over its own. Each row's cubes have a positive sum.
    """
    centers = centers.double()
    distances = (centers[:, :, None] - centers[:, None]).norm(dim=3)
    least = distances.where(distances > 0, 1e9).amin(dim=(1, 2), keepdim=True)
    weights = least / distances.maximum(least)
    scales = weights.sum(dim=2, keepdim=True).rsqrt()
    rows = torch.linalg.eigh(-scales * weights * scales.mT)[1].mT
    return rows.where((rows**3).sum(dim=2, keepdim=True) >= 0, -rows).float()


@torch.no_grad()
def _bases(centers: Tensor, run: int) -> dict[str, Tensor]:
    """`[B, 2, G, G]`: that of all patches, and those of the runs along a z-order, as blocks."""
    cells = (_CELLS * centers[..., [1, 0, 2]]).long()
    cells = (cells - cells.amin(dim=1, keepdim=True)).clamp(max=2**BITS - 1)
    order = z_order(cells.flatten(0, 1)).view(centers.shape[:2]).argsort(dim=1, stable=True)
    whole = fourier_basis(centers)
    local = torch.zeros_like(whole)
    for rows, members in zip(local.split(run, dim=1), order.split(run, dim=1), strict=True):
        basis = fourier_basis(gather(centers, members))
        rows.scatter_(2, members[:, None].expand_as(basis), basis)
    return {"bases": torch.stack([whole, local], dim=1)}


class _SpectralBlock(nn.Module):
    """A Transformer block with the adapter beside its MLP."""

    def __init__(self, block: Any, rank: int) -> None:
        super().__init__()
        self.base, width = block, len(block.norm2.weight)
        self.down, self.up = nn.Linear(width, rank), nn.Linear(rank, width)
        self.mix, self.norms = nn.Linear(rank, rank), nn.ModuleList(map(nn.LayerNorm, (rank, rank)))
        for weight in (*self.up.parameters(), *self.mix.parameters()):
            nn.init.zeros_(weight)

    def forward(self, tokens: Tensor, attn_mask: Tensor | None, bases: Tensor) -> Tensor:
        block = self.base
        attended = block.dropout(block.attn(block.norm1(tokens), attn_mask=attn_mask))
        tokens = tokens + block.drop_path1(attended)
        hidden, patches = self.down(tokens), bases.shape[2]
        adapted = functional.silu(hidden)
        for basis, norm in zip(bases.unbind(1), self.norms, strict=True):
            spectrum = basis @ hidden[:, -patches:]
            tuned = basis.mT @ (spectrum + functional.silu(self.mix(norm(spectrum))))
            adapted = adapted + functional.pad(tuned, (0, 0, tokens.shape[1] - patches, 0))
        return tokens + block.drop_path2(block.mlp(block.norm2(tokens))) + self.up(adapted)


@MODELS.register_module()
@dataclass
class PointGST(Adapter):
    """Adds an adapter beside each MLP of a `PointTransformer`, which tunes the tokens' spectrum.

    Unlike the authors' code, it uses the true Fourier transform, fixes the eigenvectors' signs and
    scales each cloud's graph alone. A cloud's answer therefore does not depend on its batch.

    Args:
        rank: The adapter's inner width.
        run: The number of patches in each local graph.
    """

    rank: int = 36
    run: int = 32

    def __post_init__(self) -> None:
        require_count("rank", self.rank)
        require_count("run", self.run)

    def attach(self, backbone: Backbone) -> None:
        if not isinstance(backbone, PointTransformer):
            raise PcsslError(
                f"PointGST is for a PointTransformer, not {type(backbone).__name__}. Set "
                "model.adapter.type=LoRA."
            )
        backbone.blocks = nn.ModuleList(
            _SpectralBlock(block, self.rank) for block in backbone.blocks
        )
        backbone.block_inputs = partial(_bases, run=self.run)
        vars(backbone)["capturable"] = False  # the eigensolver waits for the GPU
