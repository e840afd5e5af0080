"""Point-BERT's second stage: masked point modelling, CutMix-style patch mixing, and MoCo."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.checkpoint import load_strictly
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.models.backbones import PatchBackbone
from pcssl.models.initialization import init_normal
from pcssl.models.momentum import make_ema, update_ema
from pcssl.models.tasks import Task
from pcssl.models.tasks.masking import masked_mean, ranks_by_distance
from pcssl.models.teachers import Frozen
from pcssl.registry import MODELS
from pcssl.runtime.batch_split import gather_rows
from pcssl.runtime.devices import autocast
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .dvae import PatchDVAE


class _Readout(nn.Module):
    """The mask token and the contrastive projector, which the target network also needs."""

    def __init__(self, width: int, contrast_width: int) -> None:
        super().__init__()
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.contrast = nn.Sequential(
            nn.Linear(width, contrast_width), nn.GELU(), nn.Linear(contrast_width, contrast_width)
        )

    def forward(self, backbone: Any, patches: Patches, mask: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, G, width]` encoded tokens, and each cloud's `[B, contrast_width]` unit vector."""
        tokens = self.mask_token.where(mask[..., None], backbone.embed(patches.neighbors))
        output = backbone.encode(tokens, patches.centers)
        summary = self.contrast(output.pooled[:, : tokens.shape[2]])
        return output.levels[-1].dense(), functional.normalize(summary.float())


def _partners(rows: Tensor) -> Tensor:
    """Each sample's mixing partner: 0 and 1 swap, and so on. An odd last one is its own."""
    return rows[(torch.arange(len(rows), device=rows.device) ^ 1).clamp(max=len(rows) - 1)]


@MODELS.register_module()
class PointBERT(Task):
    """Point-BERT: predicts the dVAE's words of masked patches, with a MoCo loss beside it.

    Each cloud is also mixed patch by patch with another, in the style of CutMix (Point Patch
    Mixing). The module `slow` is MoCo's target network, an EMA of the online one, and `words` is
    the head that predicts the words.

    Args:
        tokenizer: Path of the checkpoint of a `PatchDVAE`.
        warm_start: Initialise the backbone's patch embedding from the tokenizer's.
        least_hidden, most_hidden: Range of the mask ratio. The masked patches are a block around a
            random one.
        negatives: Length of the queue of keys.
        momentum: EMA momentum of the target network.
        temperature: Softmax temperature of the contrastive loss.
        contrast_width: Width of the queries and keys.
        head_init_std: Draw the weights of both heads from a normal of this standard deviation. None
            keeps PyTorch's initialisation.
    """

    needs = ("patches",)
    backbone: PatchBackbone
    queue: Tensor

    def __init__(
        self,
        tokenizer: str,
        warm_start: bool = True,
        least_hidden: float = 0.25,
        most_hidden: float = 0.45,
        negatives: int = 16_384,
        momentum: float = 0.999,
        temperature: float = 0.07,
        contrast_width: int = 512,
        head_init_std: float | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_share(least_hidden=least_hidden, most_hidden=most_hidden, momentum=momentum)
        require_positive(negatives=negatives, temperature=temperature)
        num_patches = self.backbone.num_patches
        if not 1 <= least_hidden * num_patches <= most_hidden * num_patches:
            raise PcsslError(
                "model.least_hidden must mask at least one patch, and be at most model.most_hidden."
            )
        dvae = PatchDVAE.load(tokenizer, self.up_axis)
        self.tokenizer, self.source = Frozen(dvae), tokenizer if warm_start else None
        self.mask_ratios = least_hidden, most_hidden
        self.momentum, self.temperature = momentum, temperature
        width, self.together = self.backbone.level_widths[-1], 2
        self.readout = _Readout(width, contrast_width)
        self.words = nn.Linear(width, dvae.backbone.level_widths[0])
        init_normal(self.readout, head_init_std)
        init_normal(self.words, head_init_std)
        self.slow = make_ema(self._online())
        self.register_buffer("queue", functional.normalize(torch.randn(negatives, contrast_width)))

    def _online(self) -> nn.ModuleList:
        return nn.ModuleList([self.backbone, self.readout])

    def prepare(self, dataset: PointDataset) -> None:
        if self.source is not None:
            student = self.backbone.get_submodule("patch_net")
            weights = self.tokenizer.network.backbone.get_submodule("patch_net").state_dict()
            load_strictly(student, weights, f"{self.source}, for model.warm_start,")
        self.slow.load_state_dict(self._online().state_dict())

    def draw_mask(self, centers: Tensor, generator: BatchGenerator) -> Tensor:
        """`[B, G]`, true for the patches nearest to a random one."""
        ranks = ranks_by_distance(centers, generator)
        return ranks < (generator.uniform(*self.mask_ratios, 1) * centers.shape[1]).long()

    def _word_loss(self, tokens: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        losses = functional.cross_entropy(self.words(tokens).float().mT, words, reduction="none")
        return masked_mean(losses, mask)

    def contrast(self, queries: Tensor, keys: Tensor, mix_ratios: Tensor) -> Tensor:
        """MoCo's loss for mixed clouds. Both source clouds are positives, by the mixing ratio."""
        with autocast(keys.device, torch.float32):
            logits = queries @ torch.cat([keys, self.queue]).T / self.temperature
            log_probs = logits.log_softmax(dim=1)
        rows = torch.arange(len(keys), device=keys.device)
        return -log_probs[rows, _partners(rows)].lerp(log_probs.diagonal(), mix_ratios).mean()

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        words = self.tokenizer.network.logits(patches).argmax(dim=2)
        mix_ratios = generator.uniform(0, 1)
        is_kept = generator.uniform(0, 1, words.shape[1]) < mix_ratios[:, None]

        def mixed(values: Tensor) -> Tensor:
            mask = is_kept.view(*is_kept.shape, *[1] * (values.ndim - 2))
            return values.where(mask, _partners(values))

        mix = Patches(*map(mixed, patches))
        plain_mask = self.draw_mask(patches.centers, generator)
        mix_mask = self.draw_mask(mix.centers, generator)
        key_mask = self.draw_mask(patches.centers, generator)
        tokens, _ = self.readout(self.backbone, patches, plain_mask)
        mix_tokens, queries = self.readout(self.backbone, mix, mix_mask)
        with torch.no_grad():
            target_backbone, target_readout = self.slow
            self.newest_keys = gather_rows(target_readout(target_backbone, patches, key_mask)[1])
        return {
            "word_loss": self._word_loss(tokens, words, plain_mask),
            "mixed_word_loss": self._word_loss(mix_tokens, mixed(words), mix_mask),
            "contrast_loss": self.contrast(
                gather_rows(queries), self.newest_keys, gather_rows(mix_ratios)
            ),
        }

    def after_step(self) -> None:
        self.queue.copy_(torch.cat([self.newest_keys, self.queue])[: len(self.queue)])
        update_ema(self.slow, self._online(), self.momentum)

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        patches, dvae = self.backbone.group(view), self.tokenizer.network
        mask = self.draw_mask(patches.centers, generator)
        true_words, rows = dvae.logits(patches).argmax(dim=2), {}
        predicted = self.words(self.readout(self.backbone, patches, mask)[0]).argmax(dim=2)
        predicted = predicted.where(mask, true_words)
        for name, words in (("true words", true_words), ("predicted", predicted)):
            decoded = dvae.decode_words(words, patches.centers)
            colors = mask.long().repeat_interleave(decoded.neighbors.shape[2], dim=1)
            rows[name] = Sketch(decoded.points(), colors)
        caption = "Decoded by the dVAE. The orange patches are hidden."
        return Illustration("Hidden words", caption, rows)
