"""Pretrained image models as frozen feature extractors."""

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_choice
from pcssl.registry import MODELS
from pcssl.runtime.cache import fingerprint

from .frozen import Frozen, loading_pretrained, require_all_weights
from .normalization import read_normalization
from .tokens import MERGING, cell_size, class_feature, patch_span

_CONFIG_KEY = "model.teacher.name"
# Part of the cache's key. Raise it whenever the same model and settings give other features.
_POOLING_VERSION = 2


class ImageModel(nn.Module):
    """Base class of frozen image encoders, from `[B, 3, H, W]` in 0 to 1 to `[B, D]`.

    Pictures are normalised, and never cropped. A subclass writes `extract`.

    Args:
        network: The pretrained network.
        mean, std: The normalisation of each colour channel.
        settings: Describes all else that changes the features, for the key of the cache.
    """

    compiled_methods = ("forward",)
    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, mean: Sequence[float], std: Sequence[float], settings: str
    ) -> None:
        super().__init__()
        self.frozen = Frozen(network)
        self.settings = settings
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    @property
    def fingerprint(self) -> str:
        return fingerprint(
            type(self).__name__, self.settings, self.mean, self.std, self.frozen.fingerprint
        )

    def encode(self, pictures: Tensor) -> Tensor:
        return self(pictures)

    @torch.no_grad()
    def forward(self, pictures: Tensor) -> Tensor:
        return self.extract((pictures - self.mean) / self.std).float()

    def extract(self, pixels: Tensor) -> Tensor:
        """`[B, D]` features of normalised `[B, 3, H, W]` pixels."""
        raise NotImplementedError


@MODELS.register_module()
class TimmModel(ImageModel):
    """A frozen timm model, which gives its pooled feature.

    Args:
        name: The model's name in timm, its hub name, or a folder.
    """

    def __init__(self, name: str) -> None:
        import timm

        with loading_pretrained(name, _CONFIG_KEY):
            network = load_timm_model(name)
        config = network.pretrained_cfg
        settings = f"{timm.__version__} {config['input_size']} {network}"
        super().__init__(network, config["mean"], config["std"], settings)
        self.fixed_size = config["input_size"][1:] if config.get("fixed_input_size") else None

    def extract(self, pixels: Tensor) -> Tensor:
        if self.fixed_size:
            pixels = nn.functional.interpolate(
                pixels, self.fixed_size, mode="bilinear", antialias=True
            )
        return self.frozen(pixels)


@MODELS.register_module()
class TransformersModel(ImageModel):
    """A frozen image model of the transformers library. Of CLIP or SigLIP, the image tower.

    Args:
        name: The model's hub name, or a folder.
        pool: `class` takes the class token. A model without one gives its own pooled feature
            (SigLIP's attention head), or else the mean. `mean` averages the patches, without class,
            distillation or register tokens. A convolutional network is always averaged over
            positions.
        blocks: Run only this many of a Transformer's blocks.
    """

    def __init__(self, name: str, pool: str = "class", blocks: int | None = None) -> None:
        import transformers

        require_choice("pool", pool, ("class", "mean"))
        config = read_config(name)
        config = getattr(config, "vision_config", config)
        if config.model_type == "timm_wrapper":
            raise PcsslError(f"{name} is a timm model. Set model.teacher.type=TimmModel.")
        if blocks is not None:
            depth = getattr(config, "num_hidden_layers", 0)
            if not 1 <= blocks <= depth:
                raise PcsslError(
                    f"{name} has {depth} Transformer blocks, not {blocks}. Set blocks=None to run "
                    "all of it."
                )
            config.num_hidden_layers = blocks
        if config.model_type == "vit_mae":
            config.mask_ratio = 0.0
        with loading_pretrained(name, _CONFIG_KEY):
            network = load_transformers_model(transformers.AutoModel, name, config)
            mean, std, bgr = read_normalization(name, config.model_type)
        settings = f"{_POOLING_VERSION} {pool} {bgr} {config.to_json_string()}"
        super().__init__(network, mean, std, settings)
        self.config, self.pool, self.bgr = config, pool, bgr
        self.interpolates = (
            "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        )
        self.patch_size = cell_size(config)

    def extract(self, pixels: Tensor) -> Tensor:
        return self._features(pixels)[0]

    @torch.no_grad()
    def with_map(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, D]` pooled features of square pictures, and their `[B, D, rows, columns]` map."""
        if self.config.model_type in MERGING:
            raise PcsslError(
                "The teacher merges its patches, so their places are unknown. Choose another, or "
                "set model.patch_head=None."
            )
        pooled, patches = self._features((pictures - self.mean) / self.std, torch.float32)
        if patches.ndim == 4:
            return pooled, patches
        side = pictures.shape[-1] // self.patch_size
        return pooled, patches.mT.unflatten(2, (side, side))

    @torch.no_grad()
    def with_attention(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The map of `with_map`, and the class token's `[B, rows, columns]` attention to it.

        That is the last block's, as a mean over its heads.
        """
        network: Any = self.frozen.network
        network.set_attn_implementation("eager")  # the fused forms keep no weights
        pixels = (pictures - self.mean) / self.std
        output = network(**self._inputs(pixels), output_attentions=True)
        states, side = output.last_hidden_state, pictures.shape[-1] // self.patch_size
        span = slice(0, None)
        if states.ndim == 3 and self.config.model_type not in MERGING:
            span = patch_span(self.config, states.shape[1], *pixels.shape[2:])
        if not span.start:
            raise PcsslError(
                f"A {self.config.model_type} model has no class token that attends to its patches. "
                "Set model.teacher.name to a ViT, CLIP or DINOv2."
            )
        attention = output.attentions[-1][:, :, 0, span].float().mean(dim=1)
        features = states[:, span].float().mT
        return features.unflatten(2, (side, side)), attention.unflatten(1, (side, side))

    def _features(self, pixels: Tensor, dtype: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
        """The pooled feature, and the patches `[B, N, D]` or the map `[B, D, rows, columns]`."""
        output = self.frozen(**self._inputs(pixels))
        states = output.last_hidden_state.to(dtype=dtype)
        if states.ndim == 4:
            return states.mean(dim=(2, 3)), states
        span = patch_span(self.config, states.shape[1], *pixels.shape[2:])
        patches = states[:, span]
        if self.pool == "mean":
            return patches.mean(dim=1), patches
        return class_feature(self.config, output, span).to(states.dtype), patches

    def _inputs(self, pixels: Tensor) -> dict[str, Any]:
        inputs: dict[str, Any] = {"pixel_values": pixels.flip(1) if self.bgr else pixels}
        if self.interpolates:
            inputs["interpolate_pos_encoding"] = True
        side = self.patch_size
        rows, columns = pixels.shape[2] // side, pixels.shape[3] // side
        if self.config.model_type == "vit_mae":  # without this noise, it shuffles its patches
            order = torch.arange(rows * columns, device=pixels.device)
            inputs["noise"] = order.expand(len(pixels), -1)
        if self.config.model_type == "siglip2_vision_model":  # it takes patches, channels last
            patches = pixels.unfold(2, side, side).unfold(3, side, side).movedim(1, -1)
            inputs["pixel_values"] = patches.flatten(3).flatten(1, 2)
            inputs["pixel_attention_mask"] = pixels.new_ones(len(pixels), rows * columns).long()
            inputs["spatial_shapes"] = torch.tensor([[rows, columns]] * len(pixels))
        return inputs


@MODELS.register_module()
class CLIPImageTower(ImageModel):
    """CLIP's frozen image tower, with the projection into the space that it shares with text.

    Args:
        name: The hub name or folder of a whole CLIP model, or of its image tower.
    """

    def __init__(self, name: str) -> None:
        import transformers

        full_config = read_config(name)
        config = getattr(full_config, "vision_config", full_config)
        if config.model_type != "clip_vision_model":
            raise PcsslError(
                f"{name} is a {full_config.model_type}, not CLIP. Set "
                "model.teacher.type=TransformersModel."
            )
        config.projection_dim = full_config.projection_dim  # the tower's may be a stale default
        with loading_pretrained(name, _CONFIG_KEY):
            network = load_transformers_model(
                transformers.CLIPVisionModelWithProjection, name, config
            )
            mean, std, _ = read_normalization(name, config.model_type)
        super().__init__(network, mean, std, config.to_json_string())

    def extract(self, pixels: Tensor) -> Tensor:
        return self.frozen(pixel_values=pixels, interpolate_pos_encoding=True).image_embeds


def load_timm_model(name: str, **settings: Any) -> Any:
    """Without its classifier, by its name in timm, its hub name, or a folder."""
    import timm

    if Path(name).is_dir():
        name = f"local-dir:{name}"
    elif "/" in name and ":" not in name:
        name = f"hf-hub:{name}"
    network: Any = timm.create_model(name, pretrained=True, **settings)
    network.reset_classifier(0)  # asking for no classes above would hide missing tensors
    return network


def read_config(name: str, key: str = _CONFIG_KEY) -> Any:
    """Load a model's config, and turn off every option that could fetch code from the hub."""
    from transformers import AutoConfig

    with loading_pretrained(name, key):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        towers = [getattr(config, tower, config) for tower in ("vision_config", "text_config")]
        for part in (config, *towers):
            if getattr(part, "quantization_config", None):
                raise ValueError("it is quantised, for which transformers may download kernels")
            part._attn_implementation = part._experts_implementation = None  # may name a kernel
    return config


def load_transformers_model(
    model_class: Any, name: str, config: Any, reads: str = "pixel_values"
) -> nn.Module:
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it would list every tensor of the blocks left out
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        network, info = model_class.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    finally:
        logging.set_verbosity(verbosity)
    if network.main_input_name != reads:
        raise ValueError(f"it is not {'an image' if reads == 'pixel_values' else 'a text'} model")
    used = [key for key in info["missing_keys"] if not key.startswith("pooler.")]
    require_all_weights({**info, "missing_keys": used})
    if getattr(network, "pooler", None) is not None and len(used) < len(info["missing_keys"]):
        network.pooler = None  # random weights would change the cache's key on every run
    return network
