"""Convolutions on the maps of 2×2 and 1×1 at which Stable Diffusion's down path ends."""

from torch import Tensor, nn
from torch.nn import functional

_MOST_POSITIONS = 4


class _SmallMapConv(nn.Conv2d):
    """oneDNN rearranges the weights at every call, which here costs more than the product."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.device.type != "cpu" or maps.shape[2] * maps.shape[3] > _MOST_POSITIONS:
            return super().forward(maps)
        windows = functional.unfold(maps, 3, padding=1).mT.contiguous()
        outputs = functional.linear(windows, self.weight.flatten(1), self.bias)
        return outputs.mT.reshape(len(maps), -1, *maps.shape[2:])


def speed_up_small_maps(network: nn.Module) -> None:
    usual = ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
    for each in network.modules():
        if type(each) is nn.Conv2d:
            form = (each.kernel_size, each.stride, each.padding, each.dilation, each.groups)
            if (*form, each.padding_mode) == usual:
                each.__class__ = _SmallMapConv
