"""The trainable image networks inside the backbones that look at pictures of points."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_positive, suggest
from pcssl.models.teachers.frozen import loading_pretrained
from pcssl.registry import MODELS
from pcssl.structures import PointBatch

from .base import Backbone


class ImageNetwork(nn.Module):
    """Base class of networks from `[B, planes, S, S]` pictures to `[B, width]`."""

    width: int

    def load_initial_weights(self) -> None:
        """See `Backbone.load_initial_weights`."""


@MODELS.register_module()
class NarrowResNet(ImageNetwork):
    """Basic ResNet blocks after a 3×3 stem. The defaults are SimpleView's ResNet-18/4.

    Args:
        planes: The pictures' channels. A backbone sets them.
        widths: The width of each stage. All but the first halve the picture.
        depth: The number of blocks in a stage.
        stride: That of the stem.
    """

    def __init__(
        self,
        planes: int,
        widths: Sequence[int] = (16, 32, 64, 128),
        depth: int = 2,
        stride: int = 1,
    ) -> None:
        from timm.models.resnet import BasicBlock, downsample_conv

        super().__init__()
        require_positive(widths=min(widths), depth=depth, stride=stride)
        self.width, self.stages = widths[-1], nn.Sequential()
        stem = nn.Conv2d(planes, widths[0], 3, stride, 1, bias=False)
        self.stem = nn.Sequential(stem, nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True))
        for number, (before, width) in enumerate(pairwise([widths[0], *widths])):
            shortcut = downsample_conv(before, width, 1, 2) if number else None
            blocks = [BasicBlock(before, width, 2 if number else 1, shortcut)]
            blocks += [BasicBlock(width, width) for _ in range(depth - 1)]
            for block in blocks:
                block.zero_init_last()
            self.stages.append(nn.Sequential(*blocks))
        for layer in self.stages.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def forward(self, pictures: Tensor) -> Tensor:
        return self.stages(self.stem(pictures)).mean(dim=(2, 3))


@MODELS.register_module()
class TimmNetwork(ImageNetwork):
    """Any architecture of timm, without its classifier.

    Args:
        planes: The pictures' channels. A backbone sets them.
        name: The architecture, such as `resnet18`.
        weights: The hub name or folder of the weights that training starts from, such as
            `timm/resnet18.a1_in1k`. A checkpoint holds its own, and does not need them.
    """

    def __init__(self, planes: int, name: str = "resnet18", weights: str | None = None) -> None:
        import timm

        super().__init__()
        if name not in (known := timm.list_models()):
            raise PcsslError(f"timm has no architecture {name!r}. {suggest(name, known)}")
        self.model: Any = timm.create_model(name, in_chans=planes, num_classes=0)
        self.width = getattr(self.model, "head_hidden_size", self.model.num_features)
        self.planes, self.weights = planes, weights

    def load_initial_weights(self) -> None:
        from pcssl.models.teachers.image_models import load_timm_model

        if self.weights is not None:
            with loading_pretrained(self.weights, "model.backbone.network.weights"):
                source = load_timm_model(self.weights, in_chans=self.planes)
                self.model.load_state_dict(source.state_dict())

    def forward(self, pictures: Tensor) -> Tensor:
        return self.model(pictures)


class PictureBackbone(Backbone):
    """A backbone that draws each cloud, and passes the pictures through an image `network`."""

    network: ImageNetwork

    def build_network(self, config: Mapping[str, Any], planes: int) -> ImageNetwork:
        return MODELS.build_as(ImageNetwork, config, "model.backbone.network", planes=planes)

    def load_initial_weights(self) -> None:
        self.network.load_initial_weights()

    def view_features(self, pictures: Tensor, views: int) -> Tensor:
        """`[B × views, planes, S, S]` to `[B, views, width]`."""
        pictures = pictures.contiguous(memory_format=torch.channels_last)
        return self.network(pictures).unflatten(0, (-1, views))

    def channels_in_views(self, batch: PointBatch, views: int) -> Tensor:
        """`[B × views, N, C]`: the points' channels, once for each view."""
        return self.dense_inputs(batch)[:, None, :, 3:].expand(-1, views, -1, -1).flatten(0, 1)
