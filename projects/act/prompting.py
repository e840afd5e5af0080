"""ACT's first stage: a dVAE with a frozen image Transformer between its codebook and decoder."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.models.attention import transformer_blocks
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.heads import WordDecoder
from pcssl.models.tasks import DiscreteVAE
from pcssl.models.teachers import ImageModel
from pcssl.registry import MODELS
from pcssl.runtime.randomness import torch_seed
from pcssl.structures import Patches

# The blocks and the last normalisation of timm's ViT, and of transformers' DINOv2 and ViT.
_PARTS = (("blocks", "norm"), ("encoder.layer", "layernorm"), ("layers", "layernorm"))


@MODELS.register_module()
class RandomBlocks(ImageModel):
    """An untrained stand-in for an image Transformer, with the same weights in every run.

    Args:
        width: Width of its tokens, a multiple of 4.
        depth: Number of its blocks.
    """

    def __init__(self, width: int = 32, depth: int = 1) -> None:
        with torch_seed(0):
            blocks = transformer_blocks(width, depth, 4, 2, 0.0)
        network = nn.ModuleDict({"blocks": blocks, "norm": nn.LayerNorm(width)})
        super().__init__(network, [0.0], [1.0], "random")


def _blocks_and_norm(teacher: ImageModel) -> tuple[Any, Any]:
    modules = dict(teacher.frozen.network.named_modules())
    for blocks, norm in _PARTS:
        if blocks in modules and isinstance(modules.get(norm), nn.LayerNorm):
            return modules[blocks], modules[norm]
    raise PcsslError(
        "ACT needs a plain Vision Transformer. Set model.head.teacher to a ViT, DeiT or DINOv2."
    )


@MODELS.register_module()
class PromptedDecoder(WordDecoder):
    """A `WordDecoder` whose codes first pass a frozen image Transformer, beside learned prompts.

    Args:
        teacher: Config of that Transformer, such as a `TimmModel`.
        prompts: Number of prompt tokens. Each block has its own.
        prompt_dropout: Their dropout rate.
    """

    def __init__(
        self,
        teacher: Mapping[str, Any],
        prompts: int = 64,
        prompt_dropout: float = 0.1,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(prompts=prompts)
        require_share(prompt_dropout=prompt_dropout)
        self.teacher = MODELS.build_as(ImageModel, teacher, "model.head.teacher")
        blocks, norm = _blocks_and_norm(self.teacher)
        width, wide = self.codebook.shape[1], len(norm.weight)
        self.widen, self.narrow = nn.Linear(width, wide), nn.Linear(wide, width)
        self.position, self.dropout = position_mlp(wide), nn.Dropout(prompt_dropout)
        self.prompt_tokens, self.prompt_positions = (
            nn.Parameter(0.02 * torch.randn(len(blocks), prompts, wide)) for _ in range(2)
        )

    def features(self, codes: Tensor, centers: Tensor) -> Tensor:
        blocks, norm = _blocks_and_norm(self.teacher)
        tokens, positions = self.widen(codes).float(), self.position(centers)
        for block, prompts, places in zip(
            blocks, self.prompt_tokens, self.prompt_positions, strict=True
        ):
            prompts = self.dropout(prompts.expand(len(tokens), -1, -1)) + places
            tokens = block(torch.cat([prompts, tokens + positions], dim=1))[:, len(places) :]
        return super().features(self.narrow(norm(tokens)), centers)


@MODELS.register_module()
class PromptedDVAE(DiscreteVAE):
    """ACT's first stage: a discrete VAE whose head is a `PromptedDecoder`."""

    def features(self, patches: Patches, sampled: bool) -> Tensor:
        """`[B, G, width]`, just before the decoder folds them into points.

        Args:
            sampled: Draw each patch's word from its probabilities, and do not take the likeliest.
        """
        logits = self.logits(patches)
        words = (functional.gumbel_softmax(logits) if sampled else logits).argmax(dim=2)
        return self.head.features(self.head.codebook[words], patches.centers)
