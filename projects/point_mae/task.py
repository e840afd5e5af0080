"""Masked autoencoding of patches."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError
from pcssl.models.backbones import PatchBackbone
from pcssl.models.tasks import Task
from pcssl.ops.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Patches, PointBatch

from .decoder import PatchDecoder


@MODELS.register_module()
class PointMAE(Task):
    """
    Args:
        mask_ratio: The share of each cloud's patches that the encoder does not see.
    """

    needs = ("patches",)
    panels = ("filled_patches",)
    backbone: PatchBackbone

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        mask_ratio: float = 0.6,
        augmentations: TransformConfigs = (),
        up_axis: str = "z",
    ) -> None:
        super().__init__(backbone, augmentations, up_axis)
        patches = self.backbone.num_patches
        self.num_hidden = int(mask_ratio * patches)
        if not 0 < self.num_hidden < patches:
            raise PcsslError(
                f"model.mask_ratio={mask_ratio} hides {self.num_hidden} of {patches} patches. "
                "Choose one that hides some and leaves some."
            )
        self.head = self.build_head(head, PatchDecoder)

    def draw_mask(self, generator: BatchGenerator) -> Tensor:
        """`[B, G]`, true for `num_hidden` patches of each cloud."""
        return generator.uniform(0, 1, self.backbone.num_patches).argsort(dim=1) < self.num_hidden

    def reconstruct(self, patches: Patches, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted and the true points of the hidden patches, each `[B, hidden, K, 3]`."""
        order = mask.byte().argsort(dim=1, stable=True)
        visible, hidden = order[:, : -self.num_hidden], order[:, -self.num_hidden :]
        # All patches are given, so that batch normalisation sees what it will see in use.
        tokens = self.backbone.embed(patches.neighbors, visible)
        encoded = self.backbone.encode(tokens, gather(patches.centers, visible)).levels[-1]
        predicted = self.head(encoded.dense(), gather(patches.centers, order))
        return predicted, patches.neighbors[..., :3].take_along_dim(hidden[..., None, None], dim=1)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        predicted, true = self.reconstruct(patches, self.draw_mask(generator))
        return {"loss": self.head.loss(predicted.flatten(0, 1), true.flatten(0, 1))}
