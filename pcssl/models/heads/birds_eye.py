"""SECOND's neck: from a backbone's voxels to a dense bird's-eye-view (BEV) feature map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.models.backbones.sparse import normalized
from pcssl.runtime.devices import send
from pcssl.structures import FeatureLevel

_BORDER = 2  # cells around the occupied ones, where a half-seen object may have its centre


class _Conv(nn.Module):
    """3 × 3 convolution, batch norm and ReLU. Its weight is stored as a matrix, for Muon."""

    def __init__(self, in_width: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.weight, self.stride = nn.Linear(9 * in_width, width, bias=False).weight, stride
        self.norm = nn.BatchNorm2d(width, eps=1e-3)

    def forward(self, maps: Tensor) -> Tensor:
        kernel = self.weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        return self.norm(functional.conv2d(maps, kernel, None, self.stride, 1)).relu_()


class _LinearNormReLU(nn.Module):
    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(in_width, width, bias=False), nn.BatchNorm1d(width, 1e-3)

    def forward(self, rows: Tensor) -> Tensor:
        return normalized(self.norm, self.linear(rows)).relu_()


class BirdsEyeNeck(nn.Module):
    """Stacks voxel features into BEV cells, and runs a multi-scale 2D network on them.

    The modules `returns` upsample each stage's output to the first stage's resolution.

    Args:
        cell: Size of a cell along x, y and z.
        slices: Number of cells in a column. The first lies below the floor, and the last has no
            top.
        pooled_width: Width at which voxels are max-pooled into cells. None if they are as large as
            cells.
        widths, depths: Width and number of convolutions of each stage.
        out_width: Width of each stage's upsampled output.
    """

    def __init__(
        self,
        in_width: int,
        cell: Sequence[float],
        slices: int,
        pooled_width: int | None,
        column_width: int,
        widths: Sequence[int],
        depths: Sequence[int],
        out_width: int,
    ) -> None:
        super().__init__()
        if not widths or len(widths) != len(depths):
            raise PcsslError(
                f"model.head has {len(widths)} widths and {len(depths)} depths. Give one of each "
                "for every stage."
            )
        require_positive(slices=slices, widths=min(widths), depths=min(depths))
        self.cell, self.slices, self.out_width = list(cell), slices, out_width * len(widths)
        self.voxels = _LinearNormReLU(in_width + 3, pooled_width) if pooled_width else None
        self.columns = _LinearNormReLU(slices * (pooled_width or in_width), column_width)
        self.stages, self.returns = nn.ModuleList(), nn.ModuleList()
        for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            first = _Conv(widths[index - 1], width, 2) if index else _Conv(column_width, width)
            self.stages.append(
                nn.Sequential(first, *(_Conv(width, width) for _ in range(depth - 1)))
            )
            up = nn.ConvTranspose2d(width, out_width, 2**index, 2**index, bias=False)
            self.returns.append(nn.Sequential(up, nn.BatchNorm2d(out_width, 1e-3), nn.ReLU(True)))

    def forward(self, level: FeatureLevel) -> tuple[Tensor, Tensor, Tensor]:
        """`[B, X, Y, out_width]`, and the cells' centres as `[X]` and `[Y]`."""
        device, features = level.coords.device, level.features
        cell_coords = level.coords / send(self.cell, device)
        cells = cell_coords.floor().long()
        cells[:, 2].clamp_(-1, self.slices - 2)
        if self.voxels is not None:
            offsets = (cell_coords - cells).clamp(-1, 4) - 0.5
            features = self.voxels(torch.cat([features, offsets], dim=1))

        step = 2 ** (len(self.stages) - 1)
        low = (cells[:, :2].amin(dim=0) - _BORDER) // step * step
        shape = (((cells[:, :2].amax(dim=0) + _BORDER - low) // step + 1) * step).tolist()
        scenes = torch.repeat_interleave(send(level.sizes, device), output_size=len(cells))
        x, y = (cells[:, :2] - low).T
        columns, rows = ((scenes * shape[0] + x) * shape[1] + y).unique(return_inverse=True)
        rows = rows * self.slices + cells[:, 2] + 1
        stacked = ops.grid_pool(features, rows, len(columns) * self.slices, "max").relu()
        stacked = self.columns(stacked.view(len(columns), -1))

        canvas = stacked.new_zeros(len(level.sizes) * shape[0] * shape[1], stacked.shape[1])
        canvas.index_copy_(0, columns, stacked)
        maps, outputs = canvas.unflatten(0, (-1, *shape)).permute(0, 3, 1, 2), []
        for stage, upsample in zip(self.stages, self.returns, strict=True):
            maps = stage(maps)
            outputs.append(upsample(maps))
        xs, ys = (
            (low[n] + 0.5 + torch.arange(shape[n], device=device)) * self.cell[n] for n in (0, 1)
        )
        return torch.cat(outputs, dim=1).permute(0, 2, 3, 1), xs, ys
