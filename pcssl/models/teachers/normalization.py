"""What an image model of the transformers library expects of its pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Normalization(NamedTuple):
    """`(pictures - mean) / std`, for RGB pictures from 0 to 1."""

    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool = False  # whether the channels are then reversed


def read_normalization(name: str, model_type: str) -> Normalization:
    """That of the model's image processor, or the usual one for a folder that has none."""
    from transformers import AutoImageProcessor

    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        return _usual_normalization(model_type)
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    mean, std = np.zeros(3), np.ones(3)
    if processor.do_normalize:
        mean, std = mean + processor.image_mean, std * processor.image_std
    if getattr(processor, "rescale_offset", False):  # EfficientNet's subtracts 1 first
        mean = mean + 1
    if getattr(processor, "include_top", False):  # and divides once more afterwards
        std = std * processor.image_std
    white = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    bgr = getattr(processor, "do_flip_channel_order", False)
    return Normalization((mean / white).tolist(), (std / white).tolist(), bgr)


def _usual_normalization(model_type: str) -> Normalization:
    from transformers.utils import constants

    if model_type in ("clip_vision_model", "chinese_clip_vision_model"):
        return Normalization(constants.OPENAI_CLIP_MEAN, constants.OPENAI_CLIP_STD)
    if model_type in ("siglip_vision_model", "siglip2_vision_model"):
        return Normalization([0.5] * 3, [0.5] * 3)
    return Normalization(constants.IMAGENET_DEFAULT_MEAN, constants.IMAGENET_DEFAULT_STD)
