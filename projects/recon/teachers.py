"""Text models, and two stand-ins that need no download."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pcssl.models.teachers import Frozen, ImageModel
from pcssl.models.teachers.frozen import loading_pretrained
from pcssl.models.teachers.image_models import load_transformers_model, read_config
from pcssl.registry import MODELS
from pcssl.runtime.randomness import derive_rng

_SIGLIP_TOWERS = {"siglip_text_model": "SiglipTextModel", "siglip2_text_model": "Siglip2TextModel"}


class TextTeacher(nn.Module):
    """Base class of frozen text encoders."""

    def forward(self, texts: Sequence[str]) -> Tensor:
        """`[texts, width]` on the CPU."""
        raise NotImplementedError


@MODELS.register_module()
class TextModel(TextTeacher):
    """A frozen transformers text model: CLIP's or SigLIP's embedding, or else the mean token.

    Args:
        name: The model's hub name, or a folder.
    """

    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        full_config = read_config(name, "model.text_teacher.name")
        config = getattr(full_config, "text_config", full_config)
        model_class = transformers.AutoModel
        if config.model_type == "clip_text_model":
            config.projection_dim = full_config.projection_dim
            model_class = transformers.CLIPTextModelWithProjection
        # SigLIP pools its last position, so it needs the padding that it was trained with.
        self.padded_length = None
        if config.model_type in _SIGLIP_TOWERS:
            model_class = getattr(transformers, _SIGLIP_TOWERS[config.model_type])
            self.padded_length = config.max_position_embeddings
        with loading_pretrained(name, "model.text_teacher.name"):
            self.frozen = Frozen(load_transformers_model(model_class, name, config, "input_ids"))
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(
            list(texts),
            padding="max_length" if self.padded_length else "longest",
            max_length=self.padded_length,
            truncation=True,
            return_attention_mask=not self.padded_length,
            return_tensors="pt",
        )
        output = self.frozen(**tokens.to(next(self.frozen.network.parameters()).device))
        if self.padded_length:
            return output.pooler_output.float().cpu()
        if "text_embeds" in output:
            return output.text_embeds.float().cpu()
        weights = tokens.attention_mask[..., None]
        return ((output.last_hidden_state * weights).sum(dim=1) / weights.sum(dim=1)).float().cpu()


@MODELS.register_module()
class WordCodes(TextTeacher):
    """An untrained stand-in for a text model: the mean of a fixed random vector for each word.

    Args:
        width: Width of those vectors.
    """

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.width = width

    def forward(self, texts: Sequence[str]) -> Tensor:
        means = []
        for text in texts:
            codes = [derive_rng("word", word).normal(size=self.width) for word in text.split()]
            means.append(np.mean(codes, axis=0))
        return torch.tensor(np.array(means), dtype=torch.float32)


@MODELS.register_module()
class CoarsePixels(ImageModel):
    """An untrained stand-in for an image model: the pixels of a small grey thumbnail.

    Args:
        side: Side of the thumbnail, in pixels.
    """

    def __init__(self, side: int = 8) -> None:
        super().__init__(nn.AdaptiveAvgPool2d(side), [0.5] * 3, [0.5] * 3, f"{side} pixels")

    def extract(self, pixels: Tensor) -> Tensor:
        return self.frozen(pixels.mean(dim=1)).flatten(1)
