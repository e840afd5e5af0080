"""What the methods share whose encoder sees only some of a cloud's patches."""

from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.models.backbones import PatchBackbone
from pcssl.ops.points.neighbors import gather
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

    def encode_visible(self, patches: Patches, mask: Tensor) -> Masked:
        order = mask.byte().argsort(dim=1, stable=True)
        parts = order[:, : -self.num_hidden], order[:, -self.num_hidden :]
        visible, hidden = (
            Patches(
                gather(patches.centers, rows),
                patches.neighbors.take_along_dim(rows[..., None, None], dim=1),
            )
            for rows in parts
        )
        # All patches are given, so that batch normalisation sees what it will see in use.
        tokens = self.backbone.embed(patches.neighbors, parts[0])
        return Masked(visible, hidden, self.backbone.encode(tokens, visible.centers))

    def masked(self, view: PointBatch, generator: BatchGenerator) -> Masked:
        """Cut patches from a random start, hide some, and encode the others."""
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        return self.encode_visible(patches, self.draw_mask(generator))


def count_hidden(ratio: float, patches: int) -> int:
    if not 0 < (count := int(ratio * patches)) < patches:
        raise PcsslError(
            f"model.mask_ratio={ratio} hides {count} of {patches} patches. Choose one that hides "
            "some and leaves some."
        )
    return count
