"""Point-BERT's first stage: a discrete VAE (dVAE) of patches. A "word" is one discrete token."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone, PatchBackbone
from pcssl.models.backbones.mini_pointnet import MiniPointNet
from pcssl.models.heads import CoarseToFineDecoder, Head
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, FeatureLevel, Illustration, Patches, PointBatch, Sketch

from .graph import GraphNet

_GRAPH_WIDTHS = (128, 256, 512, 512, 1024)
_GRID = 2


@MODELS.register_module()
class PatchGraphNet(PatchBackbone):
    """The dVAE's encoder, or tokenizer. Its one level holds each patch's logits over the words.

    Args:
        words: Size of the vocabulary.
        width: Width of the patch embedding.
        embed_widths: The three hidden widths of the mini-PointNet that embeds a patch.
        graph_widths: Widths of a linear layer and then of the EdgeConv layers over neighbouring
            patches.
        num_patches: Number of patches, centred on farthest points.
        patch_size: Number of points in a patch.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    capabilities = frozenset({"pooled", "levels", "words"})
    free_settings = ("num_patches",)
    pools_levels = True

    def __init__(
        self,
        words: int = 8192,
        width: int = 256,
        embed_widths: Sequence[int] = (128, 256, 512),
        graph_widths: Sequence[int] = _GRAPH_WIDTHS,
        num_patches: int = 64,
        patch_size: int = 32,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(words=words, num_patches=num_patches, patch_size=patch_size)
        self.num_patches, self.patch_size = num_patches, patch_size
        self.level_widths, self.pooled_width = (words,), words
        self.patch_net = MiniPointNet(self.in_width, embed_widths, width)
        self.graph = GraphNet(width, graph_widths, words)

    def embed(self, neighbors: Tensor, wanted: Tensor | None = None) -> Tensor:
        return self.patch_net(neighbors, wanted)

    def encode(self, tokens: Tensor, centers: Tensor) -> BackboneOutput:
        logits = self.graph(tokens, centers).float()
        return BackboneOutput(logits.amax(dim=1), [FeatureLevel.from_dense(centers, logits)])


@MODELS.register_module()
class WordDecoder(Head):
    """The dVAE's decoder: a codebook, EdgeConv layers over the patches, and PCN's decoder.

    Args:
        words: Size of the vocabulary. The task takes it from the backbone.
        patch_size: Number of points to predict for a patch. The task takes it from the backbone.
        width: Width of a codebook entry.
        graph_widths: Widths of a linear layer and then of the EdgeConv layers.
        widths: Hidden widths of the MLP that predicts the coarse points.
        fine_widths: Hidden widths of the folding MLP.
    """

    needs = ("words",)

    def __init__(
        self,
        words: int,
        patch_size: int,
        width: int = 256,
        graph_widths: Sequence[int] = _GRAPH_WIDTHS,
        widths: Sequence[int] = (1024, 1024),
        fine_widths: Sequence[int] = (512, 512),
    ) -> None:
        super().__init__({"type": "ChamferLoss", "squared": False})
        self.codebook = nn.Parameter(torch.randn(words, width))
        self.graph = GraphNet(width, graph_widths, width)
        coarse = max(1, patch_size // _GRID**2)
        self.folding = CoarseToFineDecoder(width, coarse, _GRID, 0.05, widths, fine_widths, True)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"words": backbone.level_widths[0], "patch_size": backbone.patch_size}

    def forward(self, soft_words: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, G, words]` soft one-hot words to coarse and fine points, each `[B × G, n, 3]`."""
        return self.folding(self.graph(soft_words @ self.codebook, centers).flatten(0, 1))


def _cosine_ramp(first: float, last: float, progress: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * min(max(progress, 0), 1))) / 2


@MODELS.register_module()
class PatchDVAE(Task):
    """Point-BERT's tokenizer stage: a discrete VAE of patches, trained by Gumbel-softmax.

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
