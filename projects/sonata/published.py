"""The released encoders of Sonata, Concerto and Utonia, and their linear heads."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint, DataInfo, PublishedState
from pcssl.checkpoint.published import rename
from pcssl.datasets.scenes.scannet import CLASSES
from pcssl.errors import PcsslError
from pcssl.models.backbones.serialized import CURVES
from pcssl.registry import IMPORTERS

_STEM, _HEAD = "embedding.stem.linear.weight", "seg_head.weight"
# Before the encoder in a released file, a probe's and a pre-training's. The authors fine-tune the
# student.
_PREFIXES = ("", "backbone.", "student.backbone.")
_BLOCK = r"enc\.enc(\d)\.block(\d+)\."
_IN_BLOCK = {
    "cpe.0": "conv",
    "cpe.1": "position.0",
    "cpe.2": "position.1",
    "norm1.0": "qkv.0",
    "attn.qkv": "qkv.1",
    "attn.proj": "proj",
    "norm2.0": "mlp.0",
    "mlp.0": "mlp.1",
}
_NAMES = {
    r"embedding\.mask_token$": "backbone.mask_token",
    r"embedding\.stem\.linear\.": "backbone.stem.0.",
    r"embedding\.stem\.norm\.": "backbone.stem.1.",
    **{
        rf"enc\.enc{depth + 1}\.down\.{theirs}\.": f"backbone.pools.{depth}.{ours}."
        for depth in range(9)
        for ours, theirs in enumerate(("proj", r"norm\.0"))
    },
    **{
        f"{_BLOCK}{re.escape(theirs)}\\.": rf"backbone.encoder.\1.\2.{ours}."
        for theirs, ours in _IN_BLOCK.items()
    },
    r"seg_head\.": "head.out.",
}
_REQUIRED = {
    "in_channels": 9,
    "qkv_bias": True,
    "qk_scale": None,
    "pre_norm": True,
    "enc_mode": True,
    "layer_scale": None,
    "enable_rpe": False,
}
_READ = {"order", "stride", "enc_num_head", "enc_patch_size", "drop_path", "rope_base"}
# These follow from the tensors, or do not change what a trained encoder computes.
_IGNORED = re.compile(
    r"enc_(channels|depths)|mlp_ratio|mask_token|(attn|proj)_drop|shuffle_orders|enable_flash"
    r"|traceable|upcast_\w+|freeze_encoder|dec_\w+|(shift|jitter|rescale)_coords"
)


@IMPORTERS.register_module()
class SonataFamily:
    """Imports an encoder, and makes a segmenter of one that comes with its ScanNet head."""

    description = "the encoder of Sonata, Concerto or Utonia (sonata.pth, utonia.pth and others)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return _HEAD in state or any(prefix + _STEM in state for prefix in _PREFIXES)

    def convert(self, state: PublishedState) -> Checkpoint:
        prefix = next((prefix for prefix in _PREFIXES if prefix + _STEM in state), None)
        if prefix is None:
            raise PcsslError(
                f"{state.path} is a head alone. Pass its encoder, and --head {state.path}."
            )
        tensors = {
            key.removeprefix(prefix): value
            for key, value in state.items()
            if key.startswith((prefix, "seg_head."))
        }
        constants = [tensors.pop(key) for key in list(tensors) if key.endswith("rope.inv_freq")]
        backbone = _backbone(tensors, state, 10 if constants else None)
        tensors.setdefault("embedding.mask_token", torch.zeros(1, backbone["widths"][0]))

        # Nothing within the files tells Concerto from Sonata, or rooms from sweeps.
        name, is_utonia = state.path.name.lower(), backbone["rope_base"] is not None
        is_outdoor = "outdoor" in name
        backbone["voxel_size"] = 0.05 if is_outdoor else 0.02
        backbone["cell_size"] = 0.01 if is_utonia or is_outdoor else 0.02
        window = {"type": "RoomWindow", "voxel_size": backbone["voxel_size"]}
        if is_outdoor:
            window |= {"side": 4096, "lowered": False}
        needs_color = not is_utonia and ("concerto" not in name or "origin" in name)
        origin = DataInfo(
            converts_units=True,
            has_known_units=True,
            skips_marked_points=True,
            optional_channels=["normal"] if needs_color else ["color", "normal"],
            license="CC-BY-NC-4.0",
        ).as_origin()

        model: dict[str, Any] = {"backbone": backbone}
        classes = []
        if _HEAD in tensors:
            _require_scannet_head(tensors[_HEAD], sum(backbone["widths"]), state)
            model |= {"type": "SemanticSegmentation", "head": {"type": "PointHead"}}
            model["num_classes"] = len(CLASSES)
            classes, origin["codes"] = list(CLASSES.values()), list(CLASSES)
        weights, channels = rename(tensors, _NAMES), dict(backbone["channels"])
        return Checkpoint(model, weights, [window], "z", channels, classes, origin)


def _backbone(
    tensors: Mapping[str, Tensor], state: PublishedState, rope_base: int | None
) -> dict[str, Any]:
    """A file without a config has the settings of the authors' pre-training."""
    config = state.config

    def refuse(key: str) -> PcsslError:
        return PcsslError(
            f"{state.path} has {key}={config[key]!r}, which pcssl's SonataEncoder lacks. Use a "
            "released encoder, or one that was trained with their settings."
        )

    def same_at_all_levels(key: str, values: Any, usual: int) -> int:
        if len(distinct := set(values or [usual])) > 1:
            raise refuse(key)
        return distinct.pop()

    for key, value in config.items():
        if key in _REQUIRED and value != _REQUIRED[key]:
            raise refuse(key)
        if value and key not in {*_REQUIRED, *_READ} and not _IGNORED.fullmatch(key):
            raise refuse(key)
    blocks = [found for key in tensors if (found := re.fullmatch(_BLOCK + "cpe.2.bias", key))]
    levels = sorted({block[1] for block in blocks})
    widths = [len(tensors[f"enc.enc{level}.block0.cpe.2.bias"]) for level in levels]
    rope_base = config.get("rope_base", rope_base)
    order = config.get("order", CURVES[:2] if config else CURVES)
    curves = [order] if isinstance(order, str) else list(order)
    if set(curves) - set(CURVES):
        raise refuse("order")
    if set(config.get("stride", ())) - {2}:
        raise refuse("stride")
    heads = [width // n for width, n in zip(widths, config.get("enc_num_head", ()), strict=False)]
    return {
        "type": "SonataEncoder",
        "channels": {"color": 3, "normal": 3},
        "widths": widths,
        "depths": [sum(block[1] == level for block in blocks) for level in levels],
        "head_width": same_at_all_levels("enc_num_head", heads, 18 if rope_base else 16),
        "chunk_size": same_at_all_levels("enc_patch_size", config.get("enc_patch_size"), 1024),
        "mlp_ratio": len(tensors["enc.enc0.block0.mlp.0.fc1.bias"]) / widths[0],
        "drop_path": config.get("drop_path", 0.3),
        "curves": curves,
        "rope_base": rope_base,
    }


def _require_scannet_head(weight: Tensor, width: int, state: PublishedState) -> None:
    if weight.shape != (len(CLASSES), width):
        raise PcsslError(
            f"The head has the shape {list(weight.shape)}, and one for ScanNet on {state.path} has "
            f"{[len(CLASSES), width]}. Pass the head that was released with that encoder."
        )
