"""Stage I: a diffusion model learns to generate a cloud's picture from its feature."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError
from pcssl.models.tasks import load_task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .diffusion import Diffusion
from .picture_task import PictureTask


@MODELS.register_module()
class PointToImage(PictureTask):
    """PointSD's stage I: a diffusion model denoises a cloud's picture, conditioned on the cloud.

    It trains the backbone, the head, and the parts of the diffusion model that are not frozen.

    Args:
        backbone: Config of the point-cloud encoder.
        teacher: Config of the diffusion model: `StableDiffusion` or `SmallDiffusion`.
        head: Config of the head that turns the pooled vector into tokens, such as `TokenProjector`.
        pictures: Config of the `Pictures` that render or load each cloud's views.
        augmentations: Configs of the augmentations that make a view of a batch.
        mirror: Flip each picture horizontally with probability 0.5.
        mixing: Config of `Mixing`, the CutMix-style mixing of pairs of samples. None turns it off.
        timesteps: The half-open range from which diffusion timesteps are drawn.
        up_axis: The axis that the backbone takes to be up.
    """

    panels = ("point_to_image",)
    teacher: Diffusion

    def __init__(
        self,
        backbone: Mapping[str, Any],
        teacher: Mapping[str, Any],
        head: Mapping[str, Any],
        pictures: Mapping[str, Any],
        augmentations: TransformConfigs = (),
        mirror: bool = False,
        mixing: Mapping[str, Any] | None = None,
        timesteps: tuple[int, int] = (500, 1000),
        up_axis: str = "z",
    ) -> None:
        super().__init__(backbone, augmentations, up_axis, pictures, mirror, mixing)
        sizes = {"picture_size": self.pictures.size, "views": len(self.pictures)}
        self.teacher = MODELS.build_as(Diffusion, teacher, "model.teacher", **sizes)
        self.head = self.build_head(head, out_width=self.teacher.unet.config.cross_attention_dim)
        self.timesteps, steps = timesteps, len(self.teacher.scheduler)
        if not 0 <= timesteps[0] < timesteps[1] <= steps:
            raise PcsslError(
                f"model.timesteps must be a range within 0 to {steps}, not {timesteps}."
            )

    def tokens(self, features: Tensor) -> Tensor:
        """`[B, tokens, width]`. A head that gives a plain vector gives one token."""
        token_width = self.teacher.unet.config.cross_attention_dim
        return self.head(features).view(len(features), -1, token_width)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        pair = self.pair(batch, generator)
        tokens = self.tokens(pair.features(self.backbone))
        latents = self.teacher.latents(pair.pictures, generator)
        noise, timesteps = generator.normal(*latents.shape[1:]), generator.integers(*self.timesteps)
        return {"loss": self.head.loss(*self.teacher.denoise(latents, noise, timesteps, tokens))}


def load_stage_one(path: str | Path) -> PointToImage:
    """A finished stage I, in eval mode, with its frozen parts fetched again by name."""
    return load_task(Checkpoint.load(path), path, PointToImage)
