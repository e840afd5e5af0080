"""A discrete VAE (dVAE) of patches, the first stage of Point-BERT and of ACT."""

import math
from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor, nn

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError, require_positive
from pcssl.models.backbones import PatchBackbone
from pcssl.models.heads import WordDecoder
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .base import Task, load_task


def _cosine_ramp(first: float, last: float, progress: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * min(max(progress, 0), 1))) / 2


class DiscreteVAE(Task):
    """Encodes each patch as a word and decodes it again, through Gumbel-softmax.

    Args:
        head: Config of the `WordDecoder`.
        annealing: Fraction of the training over which the Gumbel temperature falls from 1 to 1/16.
        spread: Final weight of `spread_loss`, the KL divergence that evens out the use of the
            words. The weight rises from 0 for as long as the annealing lasts, starting a tenth of
            that later.
    """

    backbone: PatchBackbone

    def __init__(
        self, head: Mapping[str, Any], annealing: float = 0.5, spread: float = 0.1, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        require_positive(annealing=annealing)
        self.head = self.build_head(head, WordDecoder)
        self.annealing, self.spread = annealing, spread

    @classmethod
    def load(cls, path: str, up_axis: str) -> Self:
        """A trained one, for a student whose backbone has that up axis."""
        dvae = load_task(Checkpoint.load(path), path, cls)
        if dvae.up_axis != up_axis:
            raise PcsslError(f"{path} wants {dvae.up_axis} up. Set model.up_axis to that.")
        return dvae

    def logits(self, patches: Patches) -> Tensor:
        return self.backbone.forward_patches(patches).levels[0].dense()

    def decode_words(self, words: Tensor, centers: Tensor) -> Patches:
        """The patches that `[B, G]` word indices stand for, around their `[B, G, 3]` centres."""
        one_hot = nn.functional.one_hot(words, len(self.head.codebook)).float()
        return Patches(centers, self.head(one_hot, centers)[1].unflatten(0, words.shape))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view, progress = self.augment(batch, generator), self.progress / self.annealing
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        logits, targets = self.logits(patches), patches.neighbors[..., :3].flatten(0, 1)
        # The noise is from torch's generator, like dropout's: it is half a million draws a cloud.
        soft_words = nn.functional.gumbel_softmax(logits, _cosine_ramp(1, 1 / 16, progress))
        coarse, fine = self.head(soft_words, patches.centers)
        usage = logits.log_softmax(dim=2).logsumexp(dim=1) - math.log(logits.shape[1])
        kl_divergence = -math.log(logits.shape[2]) - usage.mean()  # KL(uniform ‖ a cloud's words)
        return {
            "points_loss": self.head.loss(coarse, targets) + self.head.loss(fine, targets),
            "spread_loss": _cosine_ramp(0, self.spread, progress - 0.1) * kl_divergence,
        }

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        patches = self.backbone.group(view)
        words, rows = self.logits(patches).argmax(dim=2), {}
        decoded = self.decode_words(words, patches.centers)
        for name, shown in (("patches", patches), ("from words", decoded)):
            colors = 1 + words.repeat_interleave(shown.neighbors.shape[2], dim=1)
            rows[name] = Sketch(shown.points(), colors)
        return Illustration("Words", "Each patch in the colour of its word.", rows)
