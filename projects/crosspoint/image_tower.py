"""CrossPoint's image encoder, which is trained from scratch, and its augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator


class ImageTower(nn.Module):
    """Base class of trainable image encoders, from `[B, 3, S, S]` in 0 to 1 to `[B, width]`."""

    compiled_methods = ("forward",)
    width: int


@MODELS.register_module()
class ResNet(ImageTower):
    """A ResNet, by default ResNet-50. Pictures are normalised by ImageNet's statistics.

    Args:
        depths: Number of blocks in each of the four stages.
        widths: Base width of each stage.
        bottleneck: Use bottleneck blocks. If false, use basic blocks, as in ResNet-18.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        depths: Sequence[int] = (3, 4, 6, 3),
        widths: Sequence[int] = (64, 128, 256, 512),
        bottleneck: bool = True,
    ) -> None:
        from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        from timm.models import resnet

        super().__init__()
        self.network = resnet.ResNet(
            resnet.Bottleneck if bottleneck else resnet.BasicBlock,
            tuple(depths),
            channels=tuple(widths),
            num_classes=0,
            zero_init_last=False,
        )
        self.width = self.network.num_features
        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        pixels = (pictures - self.mean) / self.std
        return self.network(pixels.contiguous(memory_format=torch.channels_last))


@MODELS.register_module()
@dataclass
class PictureJitter:
    """Colour jitter and a random horizontal flip.

    Args:
        strength: Brightness, contrast and saturation are scaled by up to 1 ± this, in a random
            order.
        mirror: Flip each picture horizontally with probability 0.5.
    """

    strength: float = 0.4
    mirror: bool = True

    def __call__(self, pictures: Tensor, generator: BatchGenerator) -> Tensor:
        """Augment each of `[B, 3, S, S]` pictures in 0 to 1 independently."""
        factors = generator.uniform(1 - self.strength, 1 + self.strength, 3, 1, 1, 1)
        order = generator.uniform(0, 1, 3, 1, 1, 1).argsort(dim=1)
        for step in range(3 if self.strength else 0):
            luma = send([0.299, 0.587, 0.114], pictures.device).view(3, 1, 1)
            grey = (pictures * luma).sum(dim=1, keepdim=True)
            # The three are blends with black, with the mean grey, and with each pixel's grey.
            kind = order[:, step]
            other = grey.where(kind == 2, grey.mean(dim=(2, 3), keepdim=True) * (kind == 1))
            pictures = other.lerp(pictures, factors[:, step]).clamp(0, 1)
        if not self.mirror:
            return pictures
        return pictures.flip(-1).where(generator.uniform(0, 1, 1, 1, 1) < 0.5, pictures)
