"""Conditional denoising of points."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pcssl.datasets.transforms import RandomResample
from pcssl.errors import require_positive
from pcssl.models.tasks import MaskingTask
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

from .denoiser import PointDenoiser

_FIRST_BETA, _SHOWN_STEPS, _SHOWN_POINTS = 1e-4, 100, 1024


@MODELS.register_module()
class PointDif(MaskingTask):
    """PointDif: a diffusion model denoises a cloud, conditioned on a few visible patches.

    Args:
        head: Config of the `PointDenoiser`.
        mask_ratio: Fraction of the patches that are masked.
        steps: Number of diffusion timesteps.
        last_beta: Final beta of the linear noise schedule.
        intervals: The timesteps are split into this many equal intervals, and each cloud is
            denoised at one from each (recurrent uniform sampling).
        points: Denoise only this many points of each cloud. None denoises all.
    """

    betas: Tensor
    alphas_cumprod: Tensor  # cumulative products of 1 - beta: DDPM's alpha bar

    def __init__(
        self,
        head: Mapping[str, Any],
        mask_ratio: float = 0.8,
        steps: int = 2000,
        last_beta: float = 0.02,
        intervals: int = 4,
        points: int | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(mask_ratio=mask_ratio, **inherited)
        require_positive(steps=steps, intervals=intervals, last_beta=last_beta)
        self.head, self.intervals = self.build_head(head, PointDenoiser), intervals
        self.resample = None if points is None else RandomResample(points)
        betas = torch.linspace(_FIRST_BETA, last_beta, steps)
        self.register_buffer("betas", betas, persistent=False)
        self.register_buffer("alphas_cumprod", (1 - self.betas).cumprod(dim=0), persistent=False)

    def draw_steps(self, generator: BatchGenerator) -> Tensor:
        """`[B, intervals]` timesteps: one from each interval."""
        draws = generator.uniform(0, 1, self.intervals)
        fractions = (draws + torch.arange(self.intervals, device=draws.device)) / self.intervals
        return (fractions * len(self.betas)).long().clamp(max=len(self.betas) - 1)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        condition = self.head.condition(self.masked(view, generator).tokens, self.num_hidden)
        clean = (view if self.resample is None else self.resample(view, generator)).dense()[:, None]
        steps = self.draw_steps(generator)
        noise = generator.normal(self.intervals, *clean.shape[2:])
        alphas = self.alphas_cumprod[steps][..., None, None]
        noisy = alphas.sqrt() * clean + (1 - alphas).sqrt() * noise
        return {"loss": self.head.loss(self.head(noisy, self.betas[steps], condition), noise)}

    def sample(self, condition: Tensor, generator: BatchGenerator) -> Tensor:
        """Sample clouds by DDIM, from the last timestep whose alpha bar is above 0.01."""
        points = generator.normal(1, _SHOWN_POINTS, 3)
        steps = torch.linspace(int((self.alphas_cumprod > 0.01).sum()) - 1, 0, _SHOWN_STEPS).long()
        for step, next_step in pairwise(steps):
            noise = self.head(points, self.betas[step].expand(len(points), 1), condition)
            alpha, next_alpha = self.alphas_cumprod[step], self.alphas_cumprod[next_step]
            clean = (points - (1 - alpha).sqrt() * noise) / alpha.sqrt()
            points = next_alpha.sqrt() * clean + (1 - next_alpha).sqrt() * noise
        return points[:, 0]

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        masked = self.masked(view, generator)
        sampled = self.sample(self.head.condition(masked.tokens, self.num_hidden), generator)
        clouds = {"visible": masked.visible.points(), "from noise": sampled, "true": view.dense()}
        caption = "The middle row is denoised from pure noise, guided by the first."
        return Illustration("Denoising", caption, {k: Sketch(v) for k, v in clouds.items()})
