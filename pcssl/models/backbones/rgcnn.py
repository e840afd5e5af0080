"""RGCNN (Te et al., 2018)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_positive
from pcssl.models.layers import Dense
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone

_MAX_POINTS = 4096
# Smaller edge weights are negligible, and a CPU is slow on denormal numbers.
_MIN_EXPONENT = -30.0


def feature_laplacian(features: Tensor, beta: float) -> Tensor:
    """`[B, N, N]` normalised Laplacian of the complete graph with weights exp(-beta ‖xᵢ - xⱼ‖²)."""
    with autocast(features.device, torch.float32):
        values = features.detach().float()
        values = values - values.mean(dim=1, keepdim=True)
        squares = beta * values.square().sum(dim=2, keepdim=True)
        exponents = torch.baddbmm(-squares, values, values.mT, alpha=2 * beta).sub_(squares.mT)
        weights = exponents.clamp_(_MIN_EXPONENT, 0.0).exp_()
        scales = weights.sum(dim=2, keepdim=True).rsqrt()
        identity = torch.eye(values.shape[1], device=values.device)
        return weights.mul_(-scales).mul_(scales.mT).add_(identity)


class ChebyshevConv(nn.Module):
    """Chebyshev graph convolution: a `Dense` layer on T₀(L)X ‖ … ‖ Tₖ(L)X.

    The graph has self-loops, so the spectrum of L lies within 0 to 1 and needs no rescaling.
    """

    def __init__(self, in_width: int, out_width: int, terms: int, beta: float, norm: bool) -> None:
        super().__init__()
        require_positive(terms=terms, betas=beta)
        self.terms, self.beta = terms, beta
        self.dense = Dense(terms * in_width, out_width, bias=not norm, norm=norm)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """`[B, N, C]` to the `[B, N, width]` output Y, and in training the mean of tr(YᵀLY)."""
        laplacian, terms = feature_laplacian(features, self.beta).to(features.dtype), [features]
        for order in range(1, self.terms):
            last = laplacian @ terms[-1]
            terms.append(last if order == 1 else 2 * last - terms[-2])
        output = self.dense(torch.cat(terms, dim=2))
        if not self.training:
            return output, None
        return output, (output * (laplacian @ output)).float().sum(dim=(1, 2)).mean()


@MODELS.register_module()
class RGCNN(Backbone):
    """RGCNN: Chebyshev convolutions, each on the complete graph of its input features.

    Its one level holds the outputs of all layers, and the pooled vector is the last one's maximum.

    Args:
        widths: Output width of each layer.
        terms: Number of Chebyshev polynomials in each layer.
        betas: How fast each layer's edge weights, exp(-beta × squared distance), fall off.
        norm: Add batch normalisation, which the paper lacks.
        regularization: The weight of `smoothness_loss`, the sum of the layers' tr(YᵀLY).
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("regularization",)
    pools_levels, least_points = True, 2
    capturable = True

    def __init__(
        self,
        widths: Sequence[int] = (128, 512, 1024),
        terms: Sequence[int] = (6, 5, 3),
        betas: Sequence[float] = (1.0, 1.0, 1.0),
        norm: bool = False,
        regularization: float = 1e-9,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        if not 0 < len(widths) == len(terms) == len(betas):
            raise PcsslError("RGCNN's widths, terms and betas each need one value for each layer.")
        require_positive(regularization=regularization or 1)
        self.regularization = regularization
        self.level_widths, self.pooled_width = (sum(widths),), widths[-1]
        self.convs = nn.ModuleList(
            ChebyshevConv(*sizes, norm)
            for sizes in zip((self.in_width, *widths), widths, terms, betas, strict=False)
        )

    def forward(self, batch: PointBatch) -> BackboneOutput:
        hidden, penalties = [self.dense_inputs(batch)], []
        if not torch.compiler.is_exporting() and batch.sizes[0] > _MAX_POINTS:
            raise PcsslError(
                f"RGCNN joins all pairs of points, and takes at most {_MAX_POINTS:,}, not "
                f"{batch.sizes[0]:,}. Lower the count in the preprocessing."
            )
        for conv in self.convs:
            output, penalty = conv(hidden[-1])
            hidden.append(output)
            if penalty is not None:
                penalties.append(penalty)
        pooled, losses = hidden[-1].max(dim=1).values, {}
        level = FeatureLevel.from_dense(batch.dense(), torch.cat(hidden[1:], dim=2))
        point_map = torch.arange(batch.coords.shape[0], device=batch.coords.device)
        if penalties:
            losses["smoothness_loss"] = self.regularization * torch.stack(penalties).sum()
        return BackboneOutput(pooled, [level], point_map, losses)
