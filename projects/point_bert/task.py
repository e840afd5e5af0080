"""The second stage: masked words, in clouds and in mixes of two, and contrast."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.checkpoint import Checkpoint, load_strictly
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.models.backbones import PatchBackbone
from pcssl.models.initialization import init_normal
from pcssl.models.momentum import make_ema, update_ema
from pcssl.models.tasks import Task, load_task
from pcssl.models.teachers import Frozen
from pcssl.registry import MODELS
from pcssl.runtime.batch_split import gather_rows
from pcssl.runtime.devices import autocast
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .dvae import PatchDVAE


class _Readout(nn.Module):
    """All that the slow copy needs besides the backbone."""

    def __init__(self, width: int, contrast_width: int) -> None:
        super().__init__()
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.contrast = nn.Sequential(
            nn.Linear(width, contrast_width), nn.GELU(), nn.Linear(contrast_width, contrast_width)
        )

    def forward(self, backbone: Any, patches: Patches, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The encoded tokens, and each cloud's vector of length 1."""
        tokens = self.mask_token.where(mask[..., None], backbone.embed(patches.neighbors))
        output = backbone.encode(tokens, patches.centers)
        summary = self.contrast(output.pooled[:, : tokens.shape[2]])
        return output.levels[-1].dense(), functional.normalize(summary.float())


def _partners(rows: Tensor) -> Tensor:
    """Samples (0, 1), (2, 3) and so on swap. The last of an odd batch is its own partner."""
    return rows[(torch.arange(len(rows), device=rows.device) ^ 1).clamp(max=len(rows) - 1)]


@MODELS.register_module()
class PointBERT(Task):
    """
    Args:
        tokenizer: The checkpoint of a `PatchDVAE`.
        warm_start: The backbone's patch network starts as the tokenizer's.
        least_hidden, most_hidden: The share of the patches that is hidden, around a random one.
        negatives, momentum, temperature, contrast_width: Of the contrast.
        head_init_std: Draw the heads for words and contrast at this deviation, not by their width.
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
        if (
            not 1
            <= least_hidden * self.backbone.num_patches
            <= most_hidden * self.backbone.num_patches
        ):
            raise PcsslError("model.least_hidden must hide a patch, and most_hidden no fewer.")
        dvae = load_task(Checkpoint.load(tokenizer), tokenizer, PatchDVAE)
        if dvae.up_axis != self.up_axis:
            raise PcsslError(f"{tokenizer} wants {dvae.up_axis} up. Set model.up_axis to that.")
        self.tokenizer, self.source = Frozen(dvae), tokenizer if warm_start else None
        self.hidden, self.momentum, self.temperature = (
            (least_hidden, most_hidden),
            momentum,
            temperature,
        )
        width, self.together = self.backbone.level_widths[-1], 2
        self.readout = _Readout(width, contrast_width)
        self.words = nn.Linear(width, dvae.backbone.level_widths[0])
        init_normal(self.readout, head_init_std)
        init_normal(self.words, head_init_std)
        self.slow = make_ema(self._quick())
        self.register_buffer("queue", functional.normalize(torch.randn(negatives, contrast_width)))

    def _quick(self) -> nn.ModuleList:
        return nn.ModuleList([self.backbone, self.readout])

    def prepare(self, dataset: PointDataset) -> None:
        if self.source is not None:
            own, its = (
                e.get_submodule("patch_net")
                for e in (self.backbone, self.tokenizer.network.backbone)
            )
            load_strictly(own, its.state_dict(), f"{self.source}, for model.warm_start,")
        self.slow.load_state_dict(self._quick().state_dict())

    def draw_mask(self, centers: Tensor, generator: BatchGenerator) -> Tensor:
        """`[B, G]`, true for the patches nearest to a random one."""
        middle = centers.take_along_dim(generator.integers(0, centers.shape[1])[:, None, None], 1)
        ranks = (centers - middle).norm(dim=2).argsort(dim=1).argsort(dim=1)
        return ranks < (generator.uniform(*self.hidden, 1) * centers.shape[1]).long()

    def _word_loss(self, tokens: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        each = functional.cross_entropy(self.words(tokens).float().mT, words, reduction="none")
        return ((each * mask).sum(dim=1) / mask.sum(dim=1)).mean()

    def contrast(self, queries: Tensor, keys: Tensor, shares: Tensor) -> Tensor:
        """A mix picks its own cloud's key by its share of that cloud, and else the partner's."""
        with autocast(keys.device, torch.float32):
            logs = (queries @ torch.cat([keys, self.queue]).T / self.temperature).log_softmax(dim=1)
        places = torch.arange(len(keys), device=keys.device)
        return -logs[places, _partners(places)].lerp(logs.diagonal(), shares).mean()

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        words, shares = (
            self.tokenizer.network.logits(patches).argmax(dim=2),
            generator.uniform(0, 1),
        )
        own = generator.uniform(0, 1, words.shape[1]) < shares[:, None]

        def mixed(values: Tensor) -> Tensor:
            return values.where(own.view(*own.shape, *[1] * (values.ndim - 2)), _partners(values))

        mix = Patches(*map(mixed, patches))
        plain_mask, mix_mask, key_mask = (
            self.draw_mask(e.centers, generator) for e in (patches, mix, patches)
        )
        tokens, _ = self.readout(self.backbone, patches, plain_mask)
        mix_tokens, queries = self.readout(self.backbone, mix, mix_mask)
        with torch.no_grad():
            self.newest = gather_rows(self.slow[1](self.slow[0], patches, key_mask)[1])
        return {
            "word_loss": self._word_loss(tokens, words, plain_mask),
            "mixed_word_loss": self._word_loss(mix_tokens, mixed(words), mix_mask),
            "contrast_loss": self.contrast(gather_rows(queries), self.newest, gather_rows(shares)),
        }

    def after_step(self) -> None:
        self.queue.copy_(torch.cat([self.newest, self.queue])[: len(self.queue)])
        update_ema(self.slow, self._quick(), self.momentum)

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        patches, dvae = self.backbone.group(view), self.tokenizer.network
        mask, logits = self.draw_mask(patches.centers, generator), dvae.logits(patches)
        guesses = self.words(self.readout(self.backbone, patches, mask)[0]).argmax(dim=2)
        rows, true = {}, logits.argmax(dim=2)
        for name, words in (("true words", true), ("predicted", guesses.where(mask, true))):
            fine = dvae.head(functional.one_hot(words, logits.shape[2]).float(), patches.centers)[1]
            decoded = patches._replace(neighbors=fine.unflatten(0, words.shape))
            rows[name] = Sketch(
                decoded.points(), mask.long().repeat_interleave(fine.shape[1], dim=1)
            )
        return Illustration(
            "Hidden words", "Decoded by the dVAE. The orange patches are hidden.", rows
        )
