"""Two views of a scene, masked in different places."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import Augmentation, GroundWindow, TransformConfigs
from pcssl.datasets.transforms.ground_window import FEATURES
from pcssl.errors import PcsslError, require_positive
from pcssl.models.backbones.sparse import normalized
from pcssl.models.heads import PointHead
from pcssl.models.tasks.scenes import ORIGIN, SceneTask, View, matches, mean_of
from pcssl.ops.sparse.voxels import in_cells
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

_NEAREST = 8


@MODELS.register_module()
class MaskedSceneContrast(SceneTask):
    """Masked Scene Contrast: contrasts the matched points of two masked views of a scene.

    It also reconstructs input channels at the masked points.

    Args:
        contrast: Config of the loss on matched points, such as `PointInfoNCELoss`.
        mask_ratio: Fraction of the cubes that each view masks. No cube is masked in both.
        mask_size: Side of those cubes, in voxels.
        radius: Points match if they lay at most this many voxels apart before augmentation.
        pairs: Maximum number of matches in one scene.
        reconstruct: The channels to predict at masked points. By default `color`, if it is an
            input.
        frame: Augmentations that are applied once, before the two views are made.
        feature_weight: The weight of a further loss, which is not in the paper: every voxel
            predicts the hand-made features that a `GroundWindow` computed before masking.
        feature_width: The width of those. It follows from the data.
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
        feature_weight: float = 0.0,
        feature_width: int | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(mask_size=mask_size, radius=radius, pairs=pairs)
        if not 0 <= mask_ratio <= 0.5:
            raise PcsslError(f"model.mask_ratio must be from 0 to 0.5, not {mask_ratio!r}.")
        channels, size = self.backbone.channels, self.backbone.voxel_size
        names = channels.keys() & {"color"} if reconstruct is None else reconstruct
        if missing := sorted(set(names) - channels.keys()):
            raise PcsslError(
                f"model.reconstruct names {missing[0]!r}. Add it to model.backbone.channels."
            )
        self.contrast, self.mask_ratio, self.pairs = MODELS.build(contrast), mask_ratio, pairs
        self.mask_size, self.radius = mask_size * size, radius * size
        self.frame = [TRANSFORMS.build_as(Augmentation, config, "model.frame") for config in frame]
        self.mask_token = nn.Parameter(0.02 * torch.randn(self.backbone.input_width))
        width = self.backbone.level_widths[0]
        self.decoders = nn.ModuleDict({name: nn.Linear(width, channels[name]) for name in names})
        self.feature_weight = feature_weight
        if feature_width is not None:
            self.feature_scaling = nn.BatchNorm1d(feature_width, affine=False, momentum=0.05)
            self.feature_head = PointHead(
                in_width=width, out_width=feature_width, hidden_widths=(2 * width,)
            )

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        if not config.get("feature_weight"):
            return dict(config)
        window = dataset.preprocessing.window
        if not (isinstance(window, GroundWindow) and window.features):
            raise PcsslError(
                "model.feature_weight needs hand-made features. Set preprocessing to one "
                "GroundWindow, or the weight to 0."
            )
        return {**config, "feature_width": window.feature_width}

    def draw_masks(self, views: Sequence[PointBatch], generator: BatchGenerator) -> list[Tensor]:
        """For each of the two views, `[points]` booleans that are true where it is masked."""
        cells = []
        for view in views:
            clouds = view.per_point(torch.arange(len(view), device=view.coords.device)[:, None])
            cubes = in_cells(view.channels[ORIGIN], self.mask_size).floor().long()
            cells.append(torch.cat([clouds, cubes], dim=1))
        grid, rows = ops.Grid.of(torch.cat(cells), len(views[0]))
        first, second = generator.per_point(grid.sizes)[rows].split(list(map(len, cells)))
        return [first < self.mask_ratio, second >= 1 - self.mask_ratio]

    def _reconstruction_losses(self, name: str, view: View, is_masked: Tensor) -> Iterator[Tensor]:
        predicted = self.decoders[name](view.features).float().index_select(0, view.point_map)
        target = view.batch.channels[name]
        if name == "normal":
            errors = 1 - functional.cosine_similarity(predicted, target)
        else:
            errors = (predicted - target).square().sum(dim=1)
        sizes = view.batch.sizes
        for scene_errors, mask in zip(errors.split(sizes), is_masked.split(sizes), strict=True):
            yield (scene_errors * mask).sum() / mask.sum().clamp(min=1)

    def _feature_losses(self, view: View) -> Iterator[Tensor]:
        predicted = self.feature_head(view.features).float().index_select(0, view.point_map)
        target = normalized(self.feature_scaling, view.batch.channels[FEATURES])
        errors = functional.smooth_l1_loss(predicted, target, reduction="none").mean(dim=1)
        return (of_scene.mean() for of_scene in errors.split(view.batch.sizes))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        for augmentation in self.frame:
            batch = augmentation(batch, generator)
        batches = [self.view(batch, generator) for _ in range(2)]
        masks, views = self.draw_masks(batches, generator), []
        merged = self.merged(batches[0], generator), batches[1]
        for view, backbone_view, mask in zip(batches, merged, masks, strict=True):
            inputs = self.mask_token.where(mask[:, None], self.backbone.point_inputs(view))
            views.append(View.of(view, self.backbone(backbone_view, inputs)))
        scenes = matches(views[0], views[1], generator, self.radius, self.pairs, _NEAREST)
        size = self.backbone.voxel_size
        losses = {"contrast_loss": mean_of(self.contrast(a, b, at / size) for a, b, at in scenes)}
        for name in self.decoders:
            by_view = map(self._reconstruction_losses, [name] * 2, views, masks)
            losses[f"{name}_loss"] = mean_of(chain.from_iterable(by_view))
        if self.feature_weight:
            by_view = map(self._feature_losses, views)
            losses["feature_loss"] = self.feature_weight * mean_of(chain.from_iterable(by_view))
        return losses
