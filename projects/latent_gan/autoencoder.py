"""Latent-GAN's first stage, the autoencoder."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from pcssl.models.heads import Head
from pcssl.models.heads.decoders import plain_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


@MODELS.register_module()
class PointDecoder(Head):
    """A fully connected decoder from a `[B, in_width]` vector to `[B, points, 3]`.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        points: Number of points that it predicts.
        widths: Hidden widths of its MLP.
        code_width: Width of a linear bottleneck, the module `narrow`, whose output is the latent
            code. By default the pooled vector is the code.
        loss: Config of `self.loss`. By default `ChamferLoss`.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
    """

    def __init__(
        self,
        in_width: int,
        points: int = 2048,
        widths: Sequence[int] = (256, 256),
        code_width: int | None = None,
        loss: Mapping[str, Any] | None = None,
        init: str | None = None,
    ) -> None:
        super().__init__(loss or {"type": "ChamferLoss"})
        self.code_width = code_width or in_width
        self.narrow = nn.Linear(in_width, code_width) if code_width else nn.Identity()
        self.mlp = plain_mlp((self.code_width, *widths, 3 * points))
        init_linear_layers(self, init)

    def decode(self, codes: Tensor) -> Tensor:
        return self.mlp(codes).float().unflatten(1, (-1, 3))

    def forward(self, pooled: Tensor) -> Tensor:
        return self.decode(self.narrow(pooled))


@MODELS.register_module()
class PointAutoencoder(Task):
    """An autoencoder that reconstructs a cloud from its pooled vector.

    Args:
        head: Config of the `PointDecoder`.
    """

    def __init__(self, head: Mapping[str, Any], **inherited: Any) -> None:
        super().__init__(**inherited)
        self.head = self.build_head(head, PointDecoder)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        return {"loss": self.head.loss(self.head(self.backbone(view).pooled), view.dense())}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        decoded = self.head(self.backbone(view).pooled)
        rows = {"cloud": Sketch(view.dense()), "decoded": Sketch(decoded)}
        return Illustration("The autoencoder", "Each cloud, from its code alone.", rows)
