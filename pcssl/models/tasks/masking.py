"""What the methods share whose encoder sees only some of a cloud's patches."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.models.backbones import PatchBackbone
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, Patches, PointBatch

from .base import Task


class Masked(NamedTuple):
    visible: Patches
    hidden: Patches
    output: BackboneOutput  # of the visible patches alone

    @property
    def tokens(self) -> Tensor:
        return self.output.levels[-1].dense()

    @property
    def centers(self) -> Tensor:
        """Those of the visible patches, followed by those of the hidden ones."""
        return torch.cat([self.visible.centers, self.hidden.centers], dim=1)


class MaskingTask(Task):
    """A task that hides some of each cloud's patches.

    Args:
        mask_ratio: The share of each cloud's patches that the encoder does not see.
    """

    needs: ClassVar[tuple[str, ...]] = ("patches",)
    backbone: PatchBackbone

    def __init__(self, mask_ratio: float = 0.6, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.num_hidden = count_hidden(mask_ratio, self.backbone.num_patches)

    def draw_mask(self, generator: BatchGenerator) -> Tensor:
        """`[B, G]`, true for `num_hidden` patches of each cloud."""
        return generator.uniform(0, 1, self.backbone.num_patches).argsort(dim=1) < self.num_hidden

    def split(self, patches: Patches, mask: Tensor) -> tuple[Tensor, Patches, Patches]:
        """The `[B, V]` rows of the visible patches, those patches, and the hidden ones."""
        order = mask.byte().argsort(dim=1, stable=True)
        parts = order[:, : -self.num_hidden], order[:, -self.num_hidden :]
        return parts[0], patches.take(parts[0]), patches.take(parts[1])

    def encode_visible(self, patches: Patches, mask: Tensor) -> Masked:
        rows, visible, hidden = self.split(patches, mask)
        # All patches are given, so that batch normalisation sees what it will see in use.
        tokens = self.backbone.embed(patches.neighbors, rows)
        return Masked(visible, hidden, self.backbone.encode(tokens, visible.centers))

    def masked(self, view: PointBatch, generator: BatchGenerator) -> Masked:
        """Cut patches from a random start, hide some, and encode the others."""
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        return self.encode_visible(patches, self.draw_mask(generator))


def ranks_by_distance(centers: Tensor, generator: BatchGenerator) -> Tensor:
    """`[B, G]`: each centre's rank by its distance from a random one. Low ranks form a block."""
    middle = centers.take_along_dim(generator.integers(0, centers.shape[1])[:, None, None], 1)
    return (centers - middle).norm(dim=2).argsort(dim=1).argsort(dim=1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of each cloud's `[B, G]` values where `mask` is true, averaged over the clouds."""
    return ((values * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)).mean()


def count_hidden(ratio: float, patches: int) -> int:
    if not 0 < (count := int(ratio * patches)) < patches:
        raise PcsslError(
            f"model.mask_ratio={ratio} hides {count} of {patches} patches. Choose one that hides "
            "some and leaves some."
        )
    return count
