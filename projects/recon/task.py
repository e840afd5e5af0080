"""Contrast guided by reconstruction."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError
from pcssl.io.faults import reading
from pcssl.models.initialization import init_linear_layers
from pcssl.models.tasks import PatchFilling
from pcssl.models.teachers import Album, ImageModel, Pictures
from pcssl.registry import MODELS
from pcssl.runtime.devices import default_device, send
from pcssl.runtime.files import read_json
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .backbone import QUERIES, ReConTransformer
from .teachers import TextTeacher

_PROMPTS = ("a {}", "a 3D model of a {}", "a point cloud of a {}", "the shape of a {}")


@MODELS.register_module()
class ReCon(PatchFilling):
    """ReCon: Point-MAE's reconstruction, while two queries regress image and text features.

    The text is the class name, so this task uses labels.

    Args:
        teacher: Config of the frozen `ImageModel`.
        text_teacher: Config of the frozen text model, which encodes the prompts.
        pictures: Config of the `Pictures` that render or load each cloud's views.
        prompts: Templates with a `{}` for the class name. Each step draws one for each cloud.
        names: Path of a JSON file that maps each class to a name in words, for ShapeNet's numbers.
        standardize: Bring each teacher's features to mean 0 and a mean variance of 1.
        projection_mean, projection_std: If the deviation is set, the layers that predict those
            features are initialised from this normal distribution.
    """

    needs = ("patches", "queries")
    uses_labels = True
    backbone: ReConTransformer

    def __init__(
        self,
        teacher: Mapping[str, Any],
        text_teacher: Mapping[str, Any],
        pictures: Mapping[str, Any],
        prompts: Sequence[str] = _PROMPTS,
        names: str | None = None,
        standardize: bool = False,
        projection_mean: float = 0.0,
        projection_std: float | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        if not prompts or not all("{}" in prompt for prompt in prompts):
            raise PcsslError("Each of model.prompts needs a {} for the class's name.")
        self.backbone.stops_gradient = True
        self.prompts, self.names, self.standardize = prompts, names, standardize
        self.pictures = MODELS.build_as(Pictures, pictures, "model.pictures")
        self.teacher = MODELS.build_as(ImageModel, teacher, "model.teacher")
        self.text_teacher = MODELS.build_as(TextTeacher, text_teacher, "model.text_teacher")
        blank, width = torch.ones(1, 3, *[self.pictures.size] * 2), self.backbone.level_widths[0]
        self.to_image = nn.Linear(width, self.teacher(blank).shape[1])
        self.to_text = nn.Linear(width, self.text_teacher(["shape"]).shape[1])
        if projection_std is not None:
            draw = partial(nn.init.normal_, mean=projection_mean, std=projection_std)
            init_linear_layers(self.to_image, draw)
            init_linear_layers(self.to_text, draw)

    def _class_names(self, dataset: PointDataset) -> list[str]:
        names = dataset.classes
        if self.names is not None:
            with reading(Path(self.names), "a JSON object with a name for each class"):
                table = read_json(Path(self.names))
                names = [str(table[name]) for name in names]
        if dataset.labels is None or all(name.isdecimal() for name in names):
            raise PcsslError(
                "ReCon needs classes with names in words. For numbers, set model.names."
            )
        return [name.replace("_", " ") for name in names]

    def check_data(self, dataset: PointDataset) -> None:
        self.pictures.check(dataset.ids)
        self._class_names(dataset)

    def prepare(self, dataset: PointDataset) -> None:
        images = Album(dataset, self.pictures, self.teacher).encoded
        assert images is not None
        texts = [
            self.text_teacher([prompt.replace("{}", name) for prompt in self.prompts])
            for name in self._class_names(dataset)
        ]
        self.images = self._standardized(images[:, 0]).to(default_device())  # [clouds, views, D]
        self.texts = self._standardized(torch.stack(texts)).to(default_device())  # by class, prompt

    def _standardized(self, features: Tensor) -> Tensor:
        if not self.standardize:
            return features
        centered = features - features.mean(dim=0)
        return centered / centered.std().clamp(min=1e-6)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        masked = self.masked(self.augment(batch, generator), generator)
        _, image, text, _ = masked.output.pooled.chunk(len(QUERIES) + 1, dim=1)
        rows = send(batch.indices, image.device)
        images = self.images[rows, generator.integers(0, len(self.pictures))]
        texts = self.texts[batch.labels, generator.integers(0, len(self.prompts))]
        return {
            "points_loss": self.filling_loss(masked),
            "image_loss": functional.smooth_l1_loss(self.to_image(image).float(), images),
            "text_loss": functional.smooth_l1_loss(self.to_text(text).float(), texts),
        }
