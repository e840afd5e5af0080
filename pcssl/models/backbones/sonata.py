"""The encoder of Sonata (Wu et al., 2025), Concerto and Utonia."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_choice, require_positive, require_share
from pcssl.ops.sparse.voxels import in_cells
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .serialized import CURVES, chunks_along, serialized_stages
from .sparse import SparseConv, VoxelBackbone

# In training, each block stretches the rotary coordinates: by axis, and as a whole.
_STRETCH, _RESCALE = math.log(1.1), math.log(1.2)


class Level(NamedTuple):
    grid: ops.Grid
    coords: Tensor  # [voxels, 3]: the mean of those of its children
    features: Tensor
    rows: Tensor  # for each point or voxel of the level before, its voxel here


def upcast(levels: Sequence[Level]) -> list[Tensor]:
    """Each level's features, followed by those of its ancestors."""
    joined = [levels[-1].features]
    for level, parent in reversed(list(pairwise(levels))):
        joined.append(torch.cat([level.features, joined[-1].index_select(0, parent.rows)], dim=1))
    return joined[::-1]


def _projection(in_width: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_width, width), nn.LayerNorm(width), nn.GELU())


@MODELS.register_module()
class SonataEncoder(VoxelBackbone):
    """Point Transformer V3 with layer norms and no decoder, as in Sonata, Concerto and Utonia.

    The defaults are Sonata's. Its levels are up-cast: each voxel's features are followed by those
    of all its ancestors. A grid starts at its cloud's lowest occupied cell.

    Args:
        widths: Width of each stage, fine to coarse.
        depths: Number of blocks in each stage.
        head_width: Width of one attention head.
        chunk_size: Number of consecutive voxels on a curve that attend to each other.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        drop_path: Stochastic depth rate of the last block. It rises linearly from 0.
        curves: Those that a stage's blocks take in turn. Training shuffles them.
        cell_size: The network's coordinates are scaled so that a voxel is this wide.
        rope_base: The base of Utonia's rotary position embedding (RoPE). None turns it off.
        decoder_widths: Add a decoder in place of the up-casting, with these widths for all but the
            last stage. It may be added to a pre-trained encoder, and trains if that is frozen.
        decoder_depth: Number of blocks in each of its stages.
    """

    free_settings = (
        *VoxelBackbone.free_settings,
        *("chunk_size", "drop_path", "decoder_widths", "decoder_depth"),
    )
    optional_tensors = ("decoder.",)

    def __init__(
        self,
        widths: Sequence[int] = (48, 96, 192, 384, 512),
        depths: Sequence[int] = (3, 3, 3, 12, 3),
        head_width: int = 16,
        chunk_size: int = 1024,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.3,
        curves: Sequence[str] = CURVES,
        cell_size: float = 0.02,
        rope_base: float | None = None,
        decoder_widths: Sequence[int] = (),
        decoder_depth: int = 2,
        geometry: Sequence[str] = ("xyz",),
        **inherited: Any,
    ) -> None:
        super().__init__(geometry=geometry, **inherited)
        require_positive(head_width=head_width, chunk_size=chunk_size, cell_size=cell_size)
        require_share(drop_path=drop_path)
        for name in curves or [""]:
            require_choice("model.backbone.curves", name, CURVES)
        if len(widths) != len(depths) or len(decoder_widths) not in (0, len(widths) - 1):
            raise PcsslError(
                "model.backbone.widths and depths must list as many levels, and decoder_widths one "
                "fewer or none."
            )
        if rope_base is not None and head_width % 6:
            raise PcsslError(f"Rotary positions need a head_width like 18, not {head_width}.")
        self.widths, self.chunk_size = tuple(widths), chunk_size
        self.curves = [CURVES.index(name) for name in curves]
        self.rope_base, self.pairs = rope_base, head_width // 6
        self.xyz_scale = cell_size / self.voxel_size

        block = head_width, mlp_ratio, drop_path
        self.stem = _projection(self.input_width, widths[0])
        self.mask_token = nn.Parameter(torch.zeros(1, widths[0]))
        self.pools = nn.ModuleList(_projection(*pair) for pair in pairwise(widths))
        self.encoder = serialized_stages(widths, depths, *block)
        self.decoder = nn.ModuleDict()
        self.declare_levels([sum(widths[depth:]) for depth in range(len(widths))])
        if decoder_widths:
            self.declare_levels((*decoder_widths, widths[-1]))
            counts = [decoder_depth] * len(decoder_widths)
            self.decoder["blocks"] = serialized_stages(decoder_widths, counts, *block, True)
            for name, inputs in (("unpools", self.level_widths[1:]), ("skips", widths)):
                self.decoder[name] = nn.ModuleList(map(_projection, inputs, decoder_widths))
        for layer in self.modules():
            if isinstance(layer, nn.Linear | SparseConv):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, batch: PointBatch, inputs: Tensor | None = None) -> BackboneOutput:
        levels = self.encode_levels(batch, inputs)
        features = self._decode(levels) if self.decoder else upcast(levels)
        packed = [
            FeatureLevel(level.coords, values, level.grid.sizes)
            for level, values in zip(levels, features, strict=True)
        ]
        return self.output(packed, levels[0].rows)

    def encode_levels(
        self, batch: PointBatch, inputs: Tensor | None = None, masked: Tensor | None = None
    ) -> list[Level]:
        """Each stage's own output. A voxel of mostly `masked` points starts as the mask token."""
        grid, rows = self._voxelize(batch)
        inputs = self.point_inputs(batch) if inputs is None else inputs
        masked = torch.zeros_like(rows) if masked is None else masked
        values = torch.cat([batch.coords, inputs.float(), masked[:, None]], dim=1)
        coords, inputs, masked = ops.grid_pool(values, rows, len(grid)).tensor_split([3, -1], 1)
        features, levels = self.mask_token.where(masked > 0.5, self.stem(inputs)), []
        for depth, blocks in enumerate(self.encoder):
            if depth:
                (grid, rows), (linear, norm, gelu) = (
                    grid.coarser(),
                    self.pools[depth - 1].children(),
                )
                features = gelu(norm(ops.grid_pool(linear(features), rows, len(grid), "max")))
                coords = ops.grid_pool(coords, rows, len(grid))
            features = self._run(blocks, features, grid, coords)
            levels.append(Level(grid, coords, features, rows))
        return levels

    def _voxelize(self, batch: PointBatch) -> tuple[ops.Grid, Tensor]:
        coords = torch.cat([batch.coords[:, :2], in_cells(batch.coords[:, 2:], self.tall)], dim=1)
        grid, rows = ops.voxelize(coords, self.voxel_size, batch.bounds)
        clouds = [cells - cells.amin(dim=0) for cells in grid.cells[:, 1:].split(grid.sizes)]
        return ops.Grid(torch.cat([grid.cells[:, :1], torch.cat(clouds)], dim=1), grid.sizes), rows

    def _run(self, blocks: Any, features: Tensor, grid: ops.Grid, coords: Tensor) -> Tensor:
        count = len(self.curves)
        order = torch.randperm(count).tolist() if self.training else range(count)
        for index, block in enumerate(blocks):
            chunks = chunks_along(grid, self.curves[order[index % count]], self.chunk_size, True)
            features = block(features, grid, chunks, self._angles(coords))
        return features

    def _angles(self, coords: Tensor) -> Tensor | None:
        if self.rope_base is None:
            return None
        if self.training:
            draws = 2 * torch.rand(4, device=coords.device) - 1
            coords = coords * (_STRETCH * draws[:3] + _RESCALE * draws[3]).exp()
        exponents = torch.arange(self.pairs, device=coords.device) / self.pairs
        return coords[:, :, None] * (self.xyz_scale / self.rope_base**exponents)

    def _decode(self, levels: Sequence[Level]) -> list[Tensor]:
        decoder: Any = self.decoder
        features = [levels[-1].features]
        for depth, (level, parent) in reversed(list(enumerate(pairwise(levels)))):
            unpooled = decoder.unpools[depth](features[-1]).index_select(0, parent.rows)
            joined = decoder.skips[depth](level.features) + unpooled
            features.append(self._run(decoder.blocks[depth], joined, level.grid, level.coords))
        return features[::-1]
