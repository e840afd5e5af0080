"""Faster 3×3 convolutions on the CPU, for the frozen parts of Stable Diffusion."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_UNFOLDED_POSITIONS = 4
# Below these, transforming the weights and the tiles costs more than it saves.
_MIN_TILES, _MIN_WIDTH = 64, 64
_TILES_AT_ONCE = 256

# Winograd's F(4, 3), as in Lavin and Gray (2016): for inputs, weights and outputs.
_TRANSFORMS = (
    (
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    ),
    (
        (1 / 4, 0, 0),
        (-1 / 6, -1 / 6, -1 / 6),
        (-1 / 6, 1 / 6, -1 / 6),
        (1 / 24, 1 / 12, 1 / 6),
        (1 / 24, -1 / 12, 1 / 6),
        (0, 0, 1),
    ),
    ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
)


class _FastConv(nn.Conv2d):
    """A 3×3 convolution that runs as im2col or by Winograd's algorithm, where that is faster."""

    def forward(self, maps: Tensor) -> Tensor:
        count, width, rows, columns = maps.shape
        if maps.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(maps)
        if rows * columns <= _MAX_UNFOLDED_POSITIONS:
            return self._unfolded(maps)
        exact = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        tiled = rows % 4 == columns % 4 == 0 and count * rows * columns >= 16 * _MIN_TILES
        if exact and tiled and min(width, self.out_channels) >= _MIN_WIDTH:
            return self._winograd(maps)
        return super().forward(maps)

    def _unfolded(self, maps: Tensor) -> Tensor:
        """im2col. On tiny maps, oneDNN's reordering of the weights costs more than the product."""
        windows = functional.unfold(maps, 3, padding=1).mT.contiguous()
        outputs = functional.linear(windows, self.weight.flatten(1), self.bias)
        return outputs.mT.reshape(len(maps), -1, *maps.shape[2:])

    def _winograd(self, maps: Tensor) -> Tensor:
        """36 products for each tile of 4×4 outputs, in place of 144."""
        input_transform, weight_transform, output_transform = (
            torch.kron(matrix, matrix) for matrix in map(maps.new_tensor, _TRANSFORMS)
        )
        count, width, rows, columns = maps.shape
        weights = (weight_transform @ self.weight.view(-1, 9).T).view(36, -1, width).mT
        out = maps.new_empty(count, rows // 4, 4, columns // 4, 4, self.out_channels)
        step = max(1, 16 * _TILES_AT_ONCE // (rows * columns))
        for first in range(0, count, step):
            padded = functional.pad(
                maps[first : first + step].permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)
            ).contiguous()
            tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
            products = (input_transform @ tiles.reshape(36, -1)).view(36, -1, width) @ weights
            outputs = (output_transform @ products.flatten(1)).view(4, 4, *tiles.shape[2:5], -1)
            out[first : first + step] = outputs.permute(2, 3, 0, 4, 1, 5)
        if self.bias is not None:
            out += self.bias
        return out.view(count, rows, columns, -1).permute(0, 3, 1, 2)


def speed_up_convolutions(network: nn.Module) -> None:
    """Turn the network's plain 3×3 convolutions into `_FastConv`, in place."""
    supported = ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
    for layer in network.modules():
        if type(layer) is nn.Conv2d:
            form = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
            if (*form, layer.padding_mode) == supported:
                layer.__class__ = _FastConv
