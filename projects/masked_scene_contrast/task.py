"""Two views of a scene, masked in different places."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.datasets.transforms import Augmentation, TransformConfigs
from pcssl.errors import PcsslError, require_positive
from pcssl.models.tasks.scenes import ORIGIN, SceneTask, View, matches, mean_of
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

_NEAREST = 8


@MODELS.register_module()
class MaskedSceneContrast(SceneTask):
    """
    Args:
        contrast: The loss on matched points.
        mask_ratio: The share of the cubes that each view hides. None is hidden in both.
        mask_size, radius: In voxels: the side of those cubes, and how far apart matches may lie.
        pairs: The most matches in one scene.
        reconstruct: The channels to predict at hidden points. By default `color`, if it is input.
        frame: Augmentations that are drawn once for both views.
    """

    needs = ("voxels", "point_map")

    def __init__(
        self,
        contrast: Mapping[str, Any],
        mask_ratio: float = 0.4,
        mask_size: float = 5.0,
        radius: float = 1.5,
        pairs: int = 2048,
        reconstruct: Sequence[str] | None = None,
        frame: TransformConfigs = (),
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(mask_size=mask_size, radius=radius, pairs=pairs)
        if not 0 <= mask_ratio <= 0.5:
            raise PcsslError(f"model.mask_ratio must be from 0 to 0.5, not {mask_ratio!r}.")
        channels, size = self.backbone.channels, self.backbone.voxel_size
        names = channels.keys() & {"color"} if reconstruct is None else reconstruct
        for name in set(names) - channels.keys():
            raise PcsslError(
                f"model.reconstruct names {name!r}. Add it to model.backbone.channels."
            )
        self.contrast, self.mask_ratio, self.pairs = MODELS.build(contrast), mask_ratio, pairs
        self.mask_size, self.radius = mask_size * size, radius * size
        self.frame = [TRANSFORMS.build_as(Augmentation, config, "model.frame") for config in frame]
        self.mask_token = nn.Parameter(0.02 * torch.randn(self.backbone.input_width))
        width = self.backbone.level_widths[0]
        self.decoders = nn.ModuleDict({name: nn.Linear(width, channels[name]) for name in names})

    def draw_masks(self, views: Sequence[PointBatch], generator: BatchGenerator) -> list[Tensor]:
        """For each of the two views, whether each point is hidden."""
        cells = [
            torch.cat([view.per_point(clouds), places.floor().long()], dim=1)
            for view in views
            for clouds in [torch.arange(len(view), device=view.coords.device)[:, None]]
            for places in [view.channels[ORIGIN] / self.mask_size]
        ]
        grid, rows = ops.Grid.of(torch.cat(cells), len(views[0]))
        first, second = generator.per_point(grid.sizes)[rows].split([len(each) for each in cells])
        return [first < self.mask_ratio, second >= 1 - self.mask_ratio]

    def _errors(self, name: str, view: View, hidden: Tensor) -> Iterator[Tensor]:
        predicted = self.decoders[name](view.features).float().index_select(0, view.point_map)
        true = view.batch.channels[name]
        if name == "normal":
            errors = 1 - functional.cosine_similarity(predicted, true)
        else:
            errors = (predicted - true).square().sum(dim=1)
        for own, mask in zip(*(e.split(view.batch.sizes) for e in (errors, hidden)), strict=True):
            yield (own * mask).sum() / mask.sum().clamp(min=1)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        for augmentation in self.frame:
            batch = augmentation(batch, generator)
        batches = [self.view(batch, generator) for _ in range(2)]
        masks, views = self.draw_masks(batches, generator), []
        given = self.merged(batches[0], generator), batches[1]
        for own, passed, hidden in zip(batches, given, masks, strict=True):
            inputs = self.mask_token.where(hidden[:, None], self.backbone.point_inputs(own))
            views.append(View.of(own, self.backbone(passed, inputs)))
        scenes = matches(views[0], views[1], generator, self.radius, self.pairs, _NEAREST)
        size = self.backbone.voxel_size
        losses = {"contrast_loss": mean_of(self.contrast(a, b, at / size) for a, b, at in scenes)}
        for name in self.decoders:
            pairs = zip(views, masks, strict=True)
            losses[f"{name}_loss"] = mean_of(e for pair in pairs for e in self._errors(name, *pair))
        return losses
