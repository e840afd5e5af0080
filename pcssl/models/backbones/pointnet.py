"""PointNet (Qi et al., 2017)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP, Dense
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone


class MatrixHead(nn.Module):
    """The end of a T-Net: `[B, N, in_width]` to `[B, size, size]`, at first the identity."""

    def __init__(
        self,
        in_width: int,
        size: int,
        pooled_width: int,
        activation: str = "relu",
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.lift = Dense(in_width, pooled_width, activation, bias)
        self.mlp = MLP((pooled_width, pooled_width // 2, pooled_width // 4), activation, bias)
        self.out = nn.Linear(self.mlp.out_width, size * size)
        nn.init.zeros_(self.out.weight)
        nn.init.eye_(self.out.bias.view(size, size))
        self.size = size

    def forward(self, features: Tensor) -> Tensor:
        pooled = self.lift(features).max(dim=1).values
        return self.out(self.mlp(pooled)).unflatten(1, (self.size, self.size)).float()


def transform_xyz(values: Tensor, matrices: Tensor) -> Tensor:
    """Multiply the first three columns of `[B, N, C]` by `[B, 3, 3]` from the right."""
    with autocast(values.device, torch.float32):
        return torch.cat([values[..., :3] @ matrices, values[..., 3:]], dim=2)


@MODELS.register_module()
class PointNet(Backbone):
    """PointNet: a shared MLP on every point, then max pooling.

    Its one level concatenates all hidden layers at every point.

    Args:
        widths: Widths of the MLP. The last is the pooled width.
        t_nets: Learn transforms (T-Nets) of the input and of the first layer's features. `init`
            does not apply to them.
        regularization: Weight of `transform_loss`, which keeps the feature transform orthogonal.
        bias: Give the MLP's linear layers a bias.
        last_activation: Apply a ReLU before the pooling too.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("regularization", "init")
    least_points = 2
    capturable = True

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 1024),
        t_nets: bool = True,
        regularization: float = 1e-3,
        bias: bool = True,
        last_activation: bool = False,
        channels: Mapping[str, int] | None = None,
        init: str | None = None,
    ) -> None:
        super().__init__(channels)
        if len(widths) < 2:
            raise PcsslError(f"PointNet needs at least two widths, not {list(widths)}.")
        *hidden, self.pooled_width = widths
        self.level_widths = (sum(hidden),)
        self.layers = nn.ModuleList(
            Dense(before, after, bias=bias)
            for before, after in zip((self.in_width, *hidden), hidden, strict=False)
        )
        self.last = Dense(hidden[-1], self.pooled_width, "relu" if last_activation else None, bias)
        self.regularization = regularization
        init_linear_layers(self, init)  # before the T-Nets, which must start as the identity

        def t_net(in_width: int, size: int) -> nn.Module | None:
            if not t_nets:
                return None
            return nn.Sequential(
                MLP((in_width, *hidden)), MatrixHead(hidden[-1], size, self.pooled_width)
            )

        self.input_transform = t_net(self.in_width, 3)
        self.feature_transform = t_net(hidden[0], hidden[0])

    def forward(self, batch: PointBatch) -> BackboneOutput:
        values, losses = self.dense_inputs(batch), {}
        if self.input_transform is not None:
            values = transform_xyz(values, self.input_transform(values))
        hidden = [self.layers[0](values)]
        if self.feature_transform is not None:
            matrices = self.feature_transform(hidden[0])
            hidden = [hidden[0] @ matrices]
            with autocast(values.device, torch.float32):
                gap = matrices @ matrices.mT - torch.eye(matrices.shape[1], device=values.device)
            losses["transform_loss"] = self.regularization * gap.flatten(1).norm(dim=1).mean()
        for layer in self.layers[1:]:
            hidden.append(layer(hidden[-1]))
        return BackboneOutput(
            self.last(hidden[-1]).max(dim=1).values,
            [FeatureLevel.from_dense(batch.dense(), torch.cat(hidden, dim=2))],
            torch.arange(batch.coords.shape[0], device=values.device),
            losses,
        )
