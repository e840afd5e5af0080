"""Which of an image model's output tokens are patches, and how they are pooled."""

from typing import Any

from torch import Tensor

from pcssl.errors import PcsslError

# The architectures that merge their patches from stage to stage and return them as a sequence,
# each with the number of other tokens that come first.
MERGING = {
    "dinat": 0,
    "dinov3_convnext": 1,
    "donut-swin": 0,
    "focalnet": 0,
    "hiera": 0,
    "levit": 0,
    "maskformer-swin": 0,
    "pvt": 1,
    "swin": 0,
    "swinv2": 0,
}


def cell_size(config: Any) -> int:
    """The side in pixels of a cell of the feature map, or 1 if the network pads its input.

    A network that does not pad leaves out the pixels beyond its last whole cell.
    """
    if config.model_type in ("convnext", "convnextv2"):
        return config.patch_size * 2 ** (config.num_stages - 1)
    if config.model_type in ("mobilevit", "mobilevitv2", "poolformer"):
        return 1
    size = getattr(config, "patch_size", 1)
    return size if isinstance(size, int) else size[0]


def patch_span(config: Any, num_tokens: int, height: int, width: int) -> slice:
    """The patches among the tokens of a picture. Class, distillation and register tokens lead."""
    if config.model_type in MERGING:
        return slice(MERGING[config.model_type], num_tokens)
    cell = cell_size(config)
    stop = num_tokens - getattr(config, "num_detection_tokens", 0)  # YOLOS appends these
    start = stop - (height // cell) * (width // cell)
    if start < 0:
        raise PcsslError(
            f"It is unknown which of the {num_tokens} tokens of a {config.model_type} model are "
            "patches. Set model.teacher.name to another, or use model.teacher.type=TimmModel."
        )
    return slice(start, stop)


def class_feature(config: Any, output: Any, patches: slice) -> Tensor:
    """`[B, D]`: the class token, or else the model's pooled output, or else the mean patch."""
    tokens = output.last_hidden_state
    if patches.start > 0:
        return tokens[:, : getattr(config, "n_cls_tokens", 1)].mean(dim=1)  # Pixio has several
    pooled = getattr(output, "pooler_output", None)  # by attention, in SigLIP and AIMv2
    return tokens[:, patches].mean(dim=1) if pooled is None else pooled
