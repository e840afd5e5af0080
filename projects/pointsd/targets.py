"""The teachers of stage II. Each turns a `Pair` into `[B, width]` targets."""

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.models.teachers import Frozen, ImageModel
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator

from .convolutions import speed_up_convolutions
from .picture_task import Pair, PictureTask
from .stage1 import load_stage_one


class Teacher(nn.Module):
    """Base class of stage II's teachers. It is also the `Viewer` that fills their `Album`."""

    @property
    def fingerprint(self) -> str | None:
        raise NotImplementedError

    def encode(self, pictures: Tensor) -> Tensor:
        raise NotImplementedError

    def target_width(self, student: PictureTask) -> int:
        """The width of the targets. Raises if the student's settings do not fit this teacher."""
        raise NotImplementedError

    def forward(self, pair: Pair, generator: BatchGenerator) -> Tensor:
        raise NotImplementedError


class ImageTeacher(Teacher):
    """A teacher whose target is an image model's features of all views, concatenated."""

    def __init__(self, model: ImageModel) -> None:
        super().__init__()
        self.model = model

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint

    def encode(self, pictures: Tensor) -> Tensor:
        return self.model(pictures)

    def target_width(self, student: PictureTask) -> int:
        size, views = student.pictures.size, len(student.pictures)
        return self.encode(torch.ones(1, 3, size, size)).shape[1] * views

    def forward(self, pair: Pair, generator: BatchGenerator) -> Tensor:
        return pair.pictures.flatten(1)


@MODELS.register_module()
class StageOneTeacher(Teacher):
    """A frozen stage I as the teacher. The target is the output of its UNet's last down block.

    Args:
        checkpoint: Path of stage I's checkpoint.
        average: Average that output over its positions, as the paper does, or else keep them all.
    """

    def __init__(self, checkpoint: str, average: bool = True) -> None:
        super().__init__()
        stage = load_stage_one(checkpoint)
        unet = stage.teacher.unet
        unet.mid_block = unet.up_blocks = None  # never run, and most of the memory
        speed_up_convolutions(unet)
        self.frozen, self.average = Frozen(stage), average

    @property
    def fingerprint(self) -> str | None:
        return self.frozen.network.teacher.fingerprint

    def encode(self, pictures: Tensor) -> Tensor:
        return self.frozen.network.teacher.encode(pictures)

    def target_width(self, student: PictureTask) -> int:
        stage = self.frozen.network
        for key, student_value, teacher_value in (
            ("pictures.size", student.pictures.size, stage.pictures.size),
            ("pictures.views", len(student.pictures), len(stage.pictures)),
            ("up_axis", student.up_axis, stage.up_axis),
        ):
            if student_value != teacher_value:
                raise PcsslError(
                    f"model.{key} comes to {student_value} in stage II, but {teacher_value} in its "
                    "teacher. Make them agree."
                )
        if student.mixing is not None:
            stage.backbone.require(["patches"], "model.mixing")
        blank = torch.zeros(1, *stage.teacher.latent_shape)
        return self.from_latents(torch.zeros(1, stage.backbone.pooled_width), blank, blank).shape[1]

    @torch.no_grad()
    def forward(self, pair: Pair, generator: BatchGenerator) -> Tensor:
        stage = self.frozen.network
        latents = stage.teacher.latents(pair.pictures, generator)
        features = pair.features(stage.backbone)
        return self.from_latents(features, latents, generator.normal(*latents.shape[1:]))

    @torch.no_grad()
    def from_latents(self, features: Tensor, latents: Tensor, noise: Tensor) -> Tensor:
        """The target, given the stage I encoder's `features`."""
        stage = self.frozen.network
        hidden = stage.teacher.down_features(latents, noise, stage.tokens(features)).float()
        return hidden.mean(dim=(2, 3)) if self.average else hidden.flatten(1)
