"""What the backbones on voxels share."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_choice, require_positive, suggest
from pcssl.ops.kernels.normalization import can_normalize_in_place, normalize_in_place
from pcssl.ops.sparse.voxels import in_cells
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone

_GEOMETRY = {"xyz": 3, "offset": 3, "height": 1, "one": 1}
_UNSCALED = ("color", "normal", "return_number", "number_of_returns")
_VOXELS_OF_UNIT_HEIGHT = 16


class VoxelBackbone(Backbone):
    """Base class of sparse backbones, for clouds of any sizes. A subclass writes `encode`.

    A voxel's input is the mean of its points' inputs.

    Args:
        voxel_size: Width of a voxel, in the data's unit.
        geometry: The inputs that are computed from the coordinates: `xyz` itself, the `offset` from
            the voxel's centre, the `height` (asinh of z over 16 voxels), and the constant `one`.
        channels: Input channels, as name to width. All but `color`, `normal` and the returns are
            standardised.
        blank: Replace all inputs by ones, with a little noise in training, as PointContrast does in
            pre-training.
        tall: Ratio of a voxel's height to its width.
        pooling: With `max`, the pooled vector is the maximum of the coarsest level, and the maximum
            and the mean of the finest. With `mean`, it is the mean of the coarsest, and the mean
            deviation and the mean of the finest, which a few changed voxels move less.
    """

    capabilities = frozenset({"pooled", "levels", "point_map", "voxels"})
    compiled_methods = ()  # every batch has other sizes
    free_settings: ClassVar[tuple[str, ...]] = ("voxel_size", "blank")
    # Index of the level that has passed all layers: 0 for a U-Net, -1 for an encoder.
    last_level: ClassVar[int] = 0
    xyz_scale = 1.0  # of the input `xyz`

    def __init__(
        self,
        voxel_size: float,
        geometry: Sequence[str] = ("offset", "height", "one"),
        channels: Mapping[str, int] | None = None,
        blank: bool = False,
        tall: float = 1.0,
        pooling: str = "max",
    ) -> None:
        super().__init__(channels)
        require_positive(voxel_size=voxel_size, tall=tall)
        require_choice("model.backbone.pooling", pooling, ("max", "mean"))
        self.pooling = pooling
        if unknown := sorted(set(geometry) - _GEOMETRY.keys()):
            hint = suggest(unknown[0], _GEOMETRY)
            raise PcsslError(f"model.backbone.geometry has no {unknown[0]!r}. {hint}")
        self.voxel_size, self.geometry, self.blank, self.tall = voxel_size, geometry, blank, tall
        self.input_width = sum(_GEOMETRY[name] for name in geometry) + self.in_width - 3
        if not self.input_width:
            raise PcsslError("The backbone has no input. Set model.backbone.geometry or channels.")
        self.scalings = nn.ModuleList(
            nn.Identity() if name in _UNSCALED else nn.BatchNorm1d(width, affine=False)
            for name, width in self.channels.items()
        )

    def point_inputs(self, batch: PointBatch) -> Tensor:
        """`[points, input_width]`: each point's `geometry` features, followed by its channels."""
        if self.blank:
            ones = batch.coords.new_ones(len(batch.coords), self.input_width)
            return ones + 0.01 * torch.randn_like(ones) if self.training else ones
        coords, *channels = self.inputs(batch).split([3, *self.channels.values()], dim=1)
        voxel_coords = in_cells(_scale_z(coords, 1 / self.tall), self.voxel_size)
        parts = {
            "xyz": lambda: coords * self.xyz_scale,
            "offset": lambda: 2 * (voxel_coords - voxel_coords.floor()) - 1,
            "height": lambda: (voxel_coords[:, 2:] / _VOXELS_OF_UNIT_HEIGHT).asinh(),
            "one": lambda: torch.ones_like(coords[:, :1]),
        }
        scaled = map(normalized, self.scalings, channels)
        return torch.cat([*(parts[name]() for name in self.geometry), *scaled], dim=1)

    def forward(self, batch: PointBatch, inputs: Tensor | None = None) -> BackboneOutput:
        """Encode a batch. A method that masks `point_inputs` passes the result as `inputs`."""
        coords = _scale_z(batch.coords, 1 / self.tall)
        grid, point_map = ops.voxelize(coords, self.voxel_size, batch.bounds)
        inputs = self.point_inputs(batch) if inputs is None else inputs
        encoded, levels = self.encode(ops.grid_pool(inputs, point_map, len(grid)), grid), []
        for depth, (level_grid, features) in enumerate(encoded):
            centers = (level_grid.cells[:, 1:] + 0.5) * self.voxel_size * 2**depth
            levels.append(FeatureLevel(_scale_z(centers, self.tall), features, level_grid.sizes))
        return self.output(levels, point_map)

    def output(self, levels: Sequence[FeatureLevel], point_map: Tensor) -> BackboneOutput:
        """Add the pooled vector to the levels."""
        fine, coarse = (level.features.split(level.sizes) for level in (levels[0], levels[-1]))
        return BackboneOutput(torch.stack(list(map(self._pool, fine, coarse))), levels, point_map)

    def _pool(self, finest: Tensor, coarsest: Tensor) -> Tensor:
        mean = finest.mean(dim=0)
        if self.pooling == "max":
            return torch.cat([coarsest.amax(dim=0), finest.amax(dim=0), mean])
        return torch.cat([coarsest.mean(dim=0), (finest - mean).abs().mean(dim=0), mean])

    def encode(self, features: Tensor, grid: ops.Grid) -> list[tuple[ops.Grid, Tensor]]:
        """`[voxels, input_width]` to a grid and features for each level.

        Level 0 is on the input's grid, and each later one has voxels twice as wide.
        """
        raise NotImplementedError

    def declare_levels(self, widths: Sequence[int]) -> None:
        """Set `level_widths`, fine to coarse, and the `pooled_width` that follows from them."""
        self.level_widths, self.pooled_width = tuple(widths), widths[-1] + 2 * widths[0]


def _scale_z(coords: Tensor, factor: float) -> Tensor:
    return coords if factor == 1 else torch.cat([coords[:, :2], coords[:, 2:] * factor], dim=1)


def normalized(norm: nn.Module, features: Tensor) -> Tensor:
    """Apply batch norm, also to the single voxel of a nearly empty tile, which it would refuse."""
    return norm(features) if len(features) > 1 else norm(features.expand(2, -1))[:1]


class SparseConv(nn.Module):
    """Sparse convolution: submanifold if given a `Grid`, strided or transposed by a `Rulebook`."""

    def __init__(self, in_width: int, out_width: int, kernel_size: int, bias: bool = False) -> None:
        super().__init__()
        dense = nn.Linear(kernel_size**3 * in_width, out_width, bias)
        self.weight, self.bias = dense.weight, dense.bias

    def forward(self, features: Tensor, where: ops.Grid | ops.Rulebook) -> Tensor:
        if isinstance(where, ops.Grid):
            out = ops.submanifold_conv(features, self.weight, where)
        else:
            out = ops.sparse_conv(features, self.weight, where)
        return out if self.bias is None else out + self.bias


class NormalizedConv(nn.Module):
    """A sparse convolution, then batch normalisation with the keyword arguments `norm`."""

    def __init__(self, in_width: int, out_width: int, kernel_size: int, **norm: float) -> None:
        super().__init__()
        self.conv = SparseConv(in_width, out_width, kernel_size)
        self.norm = nn.BatchNorm1d(out_width, **norm)  # type: ignore[arg-type]

    def forward(
        self,
        features: Tensor,
        where: ops.Grid | ops.Rulebook,
        relu: bool = False,
        residual: Tensor | None = None,
    ) -> Tensor:
        """The `residual` is added before the ReLU."""
        out, norm = self.conv(features, where), self.norm
        if can_normalize_in_place(out, norm, residual):
            return normalize_in_place(out, norm, relu, residual)
        out = normalized(norm, out) if residual is None else normalized(norm, out) + residual
        return out.relu_() if relu else out
