"""Two branches of masked autoencoding that share a Transformer."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.models.heads import PatchDecoder
from pcssl.models.tasks import MaskingTask
from pcssl.models.tasks.masking import Masked, ranks_by_distance
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .backbone import LocalTransformer


@MODELS.register_module()
class PointFEMAE(MaskingTask):
    """Point-FEMAE: fills in randomly hidden patches, and with its local modules a hidden block.

    Args:
        head: Config of the `PatchDecoder`, of which each branch has its own.
    """

    needs = ("local_modules",)
    backbone: LocalTransformer

    def __init__(self, head: Mapping[str, Any], **inherited: Any) -> None:
        super().__init__(**inherited)
        self.head, self.local_head = (self.build_head(head, PatchDecoder) for _ in range(2))

    def branches(
        self, view: PointBatch, generator: BatchGenerator
    ) -> dict[str, tuple[Masked, Tensor]]:
        """What each branch sees, and its `[B, hidden, K, 3]` points around the hidden centres."""
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        tokens, filled = self.backbone.embed(patches.neighbors), {}
        block = ranks_by_distance(patches.centers, generator) < self.num_hidden
        for name, mask, encode, head in (
            ("global", self.draw_mask(generator), self.backbone.encode_globally, self.head),
            ("local", block, self.backbone.encode, self.local_head),
        ):
            rows, visible, hidden = self.split(patches, mask)
            masked = Masked(visible, hidden, encode(gather(tokens, rows), visible.centers))
            filled[name] = masked, head(masked.tokens, masked.centers)
        return filled

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        branches = self.branches(self.augment(batch, generator), generator)
        return {
            f"{name}_loss": self.head.loss(
                predicted.flatten(0, 1), masked.hidden.neighbors[..., :3].flatten(0, 1)
            )
            for name, (masked, predicted) in branches.items()
        }

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        rows = {"cloud": Sketch(view.dense())}
        for name, (masked, predicted) in self.branches(view, generator).items():
            hidden = Patches(masked.hidden.centers, predicted)
            rows[name] = Sketch.of_parts(masked.visible.points(), hidden.points())
        caption = "Each branch sees the grey points, and predicts the orange ones."
        return Illustration("Two masks, filled in", caption, rows)
