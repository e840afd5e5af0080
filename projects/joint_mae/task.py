"""Masked autoencoding of a cloud and its depth picture, in one Transformer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.datasets.transforms.frames import vectors_to_z_up
from pcssl.errors import require_positive
from pcssl.models.backbones import PointTransformer
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.tasks import MaskingTask
from pcssl.models.tasks.masking import count_hidden
from pcssl.ops.points.neighbors import gather
from pcssl.ops.rendering.splatting import in_views, soft_depth
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .decoder import JointDecoder


class Filled(NamedTuple):
    visible: Patches
    hidden: Patches
    predicted: Patches
    true_pixels: Tensor  # [B, hidden cells, pixels]
    predicted_pixels: Tensor
    redrawn_pixels: Tensor  # of the visible and the predicted points


def aligned_attention_mask(cells_of_patches: Tensor, cells: Tensor) -> Tensor:
    """The additive attention mask of P patches followed by C cells.

    Across the two, only a patch and the cell under its centre attend to each other.

    Args:
        cells_of_patches, cells: `[B, P]` and `[B, C]` numbers of cells.
    """
    numbers = torch.cat([cells_of_patches, cells], dim=1)
    is_cell = torch.arange(numbers.shape[1], device=cells.device) >= cells_of_patches.shape[1]
    attends = (is_cell[:, None] == is_cell) | (numbers[:, :, None] == numbers[:, None])
    return attends[:, None].float().log()


@MODELS.register_module()
class JointMAE(MaskingTask):
    """Joint-MAE: hides most of a cloud and of its picture from a random view, and restores both.

    A third loss asks the restored cloud to look like the restored picture.

    Args:
        head: Config of the `JointDecoder`.
        cells: A picture has so many cells along each side, and a token for each.
        cell_size: Side of a cell, in pixels.
        point_size: A point covers a square of so many pixels, an odd number.
        elevations: The range from which a view's elevation is drawn, in degrees.
        pixel_weight: Weight of the two losses on pixels.
    """

    needs = ("blocks",)
    backbone: PointTransformer

    def __init__(
        self,
        head: Mapping[str, Any],
        mask_ratio: float = 0.75,
        cells: int = 14,
        cell_size: int = 16,
        point_size: int = 5,
        elevations: tuple[float, float] = (-90.0, 90.0),
        pixel_weight: float = 1.0,
        **inherited: Any,
    ) -> None:
        super().__init__(mask_ratio=mask_ratio, **inherited)
        require_positive(cells=cells, cell_size=cell_size, pixel_weight=pixel_weight)
        self.cells, self.cell_size, self.point_size = cells, cell_size, point_size
        self.hidden_cells = count_hidden(mask_ratio, cells**2)
        self.elevations, self.pixel_weight = elevations, pixel_weight
        width = self.backbone.level_widths[-1]
        self.embed_cells = nn.Sequential(
            nn.Linear(cell_size**2, width), nn.GELU(), nn.Linear(width, width)
        )
        # Its bias marks a token as a picture's.
        self.locate_cells = position_mlp(width)
        self.head = self.build_head(head, JointDecoder, cell_pixels=cell_size**2)

    def fill(self, view: PointBatch, generator: BatchGenerator) -> Filled:
        angles = generator.uniform(0, 360, 1), generator.uniform(*self.elevations, 1)
        radii = view.dense().norm(dim=2, keepdim=True).amax(dim=1, keepdim=True).clamp(min=1e-6)

        def project(points: Tensor) -> Tensor:
            upright = vectors_to_z_up((points / radii).flatten(0, 1), self.up_axis)
            return in_views(upright.view_as(points), *angles)[:, 0]

        def draw(points: Tensor) -> Tensor:
            """`[B, cells², pixels]`, row by row."""
            picture = soft_depth(project(points), self.cells * self.cell_size, side=self.point_size)
            return functional.pixel_unshuffle(picture, self.cell_size).flatten(2).mT

        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        rows, visible, hidden = self.split(patches, self.draw_mask(generator))
        order = generator.uniform(0, 1, self.cells**2).argsort(dim=1)
        seen, unseen = order[:, : -self.hidden_cells], order[:, -self.hidden_cells :]
        pixels, places = draw(view.dense()), self.places_of(order)

        under = ((project(visible.centers) + 1) * self.cells / 2).long().clamp(0, self.cells - 1)
        mask = aligned_attention_mask(under[..., 1] * self.cells + under[..., 0], seen)
        tokens = [
            self.backbone.embed(patches.neighbors, rows),
            self.embed_cells(gather(pixels, seen)),
        ]
        positions = (
            self.backbone.locate(visible.centers),
            self.locate_cells(places[:, : seen.shape[1]]),
        )
        of_patches, of_cells = self.encode(tokens, positions, mask)

        centers = torch.cat([visible.centers, hidden.centers], dim=1)
        points, predicted_pixels = self.head(of_patches, centers, of_cells, places)
        predicted = Patches(hidden.centers, points)
        redrawn = draw(torch.cat([visible.points(), predicted.points()], dim=1))
        true_pixels, redrawn_pixels = gather(pixels, unseen), gather(redrawn, unseen)
        return Filled(visible, hidden, predicted, true_pixels, predicted_pixels, redrawn_pixels)

    def places_of(self, cells: Tensor) -> Tensor:
        """`[B, C, 3]`: the cells' centres in the picture, from -1 to 1, and a zero."""
        steps = torch.stack([cells % self.cells, cells // self.cells], dim=2)
        return functional.pad((2 * steps + 1) / self.cells - 1, (0, 1))

    def encode(
        self, tokens: Sequence[Tensor], positions: Sequence[Tensor], mask: Tensor
    ) -> Sequence[Tensor]:
        """Both modalities' tokens, through the backbone's blocks together."""
        backbone, sizes = self.backbone, [part.shape[1] for part in tokens]
        if backbone.has_class_token:  # which attends to both modalities
            tokens = [backbone.class_token.expand(len(mask), -1, -1), *tokens]
            positions = [backbone.class_position.expand(len(mask), -1, -1), *positions]
            mask = functional.pad(mask, (1, 0, 1, 0))
        joined, where = torch.cat([*tokens], dim=1).float(), torch.cat([*positions], dim=1)
        for block in backbone.blocks:
            joined = block(joined + where, attn_mask=mask)
        return backbone.norm(joined[:, -sum(sizes) :]).split(sizes, dim=1)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        filled = self.fill(self.augment(batch, generator), generator)
        predicted, true = filled.predicted.neighbors, filled.hidden.neighbors[..., :3]
        pixel_loss, cross_loss = (
            self.pixel_weight * functional.mse_loss(filled.predicted_pixels, other)
            for other in (filled.true_pixels, filled.redrawn_pixels)
        )
        return {
            "points_loss": self.head.loss(predicted.flatten(0, 1), true.flatten(0, 1)),
            "pixel_loss": pixel_loss,
            "cross_loss": cross_loss,
        }

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        visible, hidden, predicted, *_ = self.fill(view, generator)
        rows = {
            name: Sketch.of_parts(visible.points(), patches.points())
            for name, patches in (("predicted", predicted), ("true", hidden))
        }
        caption = "The encoder sees the grey points, and as little of a depth picture."
        return Illustration("Hidden patches, filled in", caption, rows)
