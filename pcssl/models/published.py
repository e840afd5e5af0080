"""Importing checkpoints in the format of Point-MAE's code, which several methods share."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import rename
from pcssl.datasets.standard.modelnet import MODELNET10, MODELNET40
from pcssl.datasets.standard.scanobjectnn import SCANOBJECTNN
from pcssl.datasets.standard.shapenet_part import CATEGORIES, PARTS

_TRANSFORMER = {
    r"encoder\.first_conv\.": "patch_net.first.",
    r"encoder\.second_conv\.0\.": "patch_net.join.",
    r"encoder\.second_conv\.1\.": "patch_net.second.0.",
    r"encoder\.second_conv\.3\.": "patch_net.second.2.",
    r"reduce_dim\.": "widen.",
    r"pos_embed\.": "position.",
    r"blocks\.blocks\.": "blocks.",
    r"norm\.": "norm.",
    r"cls_token$": "class_token",
    r"cls_pos$": "class_position",
}
_CLASSIFIER = {
    r"cls_head_finetune\.0\.": "head.hidden.layers.0.linear.",
    r"cls_head_finetune\.1\.": "head.hidden.layers.0.norm.",
    r"cls_head_finetune\.4\.": "head.hidden.layers.1.linear.",
    r"cls_head_finetune\.5\.": "head.hidden.layers.1.norm.",
    r"cls_head_finetune\.8\.": "head.out.",
}
_SEGMENTER = {
    r"label_conv\.0\.": "head.category.linear.",
    r"label_conv\.1\.": "head.category.norm.",
    r"propagation_0\.mlp_convs\.(\d)\.": r"head.local.layers.\1.linear.",
    r"propagation_0\.mlp_bns\.(\d)\.": r"head.local.layers.\1.norm.",
    r"convs1\.": "head.joint.layers.0.linear.",
    r"bns1\.": "head.joint.layers.0.norm.",
    r"convs2\.": "head.joint.layers.1.linear.",
    r"bns2\.": "head.joint.layers.1.norm.",
    r"convs3\.": "head.out.",
}
UNIT_BALL: dict[str, Any] = {"type": "NormalizeToUnitBall"}


def transformer_names(prefix: str = "") -> dict[str, str]:
    """Rules for `rename`, from the keys of their Transformer under `prefix` to a backbone's."""
    return {prefix + theirs: f"backbone.{ours}" for theirs, ours in _TRANSFORMER.items()}


def decoder_names(suffix: str = "", head: str = "head") -> dict[str, str]:
    """Likewise from their decoder, whose parts' names end in `suffix`, to a `PatchDecoder`."""
    return {
        f"mask_token{suffix}$": f"{head}.mask_token",
        rf"decoder_pos_embed{suffix}\.": f"{head}.position.",
        rf"MAE_decoder{suffix}\.": f"{head}.",
        rf"increase_dim{suffix}\.0\.": f"{head}.to_points.",
    }


def class_names(count: int) -> list[str]:
    """A published file names no dataset, so its number of classes identifies it."""
    return {len(names): list(names) for names in (MODELNET10, MODELNET40, SCANOBJECTNN)}.get(
        count, []
    )


def is_classifier(state: Mapping[str, Tensor]) -> bool:
    return {"cls_token", "cls_head_finetune.8.weight"} <= state.keys()


def is_part_segmenter(state: Mapping[str, Tensor]) -> bool:
    return {"propagation_0.mlp_convs.0.weight", "pos_embed.0.weight"} <= state.keys()


def variant_of(state: Mapping[str, Tensor]) -> str:
    return "point_bert" if "reduce_dim.weight" in state else "point_mae"


def import_classifier(state: Mapping[str, Tensor]) -> Checkpoint:
    num_classes = len(state["cls_head_finetune.8.weight"])
    is_scanobjectnn = num_classes == len(SCANOBJECTNN)
    preprocessing: list[dict[str, Any]] = [{"type": "SampleFarthestPoints", "count": 2048}]
    if not is_scanobjectnn:
        preprocessing = [UNIT_BALL, {"type": "SampleFarthestPoints", "count": 1024, "pool": 1200}]
    num_patches = 128 if is_scanobjectnn else 64
    model = {
        "type": "Classification",
        "backbone": backbone_of(state, num_patches=num_patches, class_token=True),
        "head": {"type": "ClassifierHead"},
        "num_classes": num_classes,
        "augmentations": [  # for voting
            {"type": "RandomScale", "low": 2 / 3, "high": 3 / 2, "per_axis": True},
            {"type": "RandomShift", "limit": 0.2},
        ],
    }
    weights = rename(state, transformer_names() | _CLASSIFIER)
    classes = class_names(num_classes)
    return Checkpoint(model, weights, preprocessing, up_axis="y", classes=classes)


def import_part_segmenter(state: Mapping[str, Tensor]) -> Checkpoint:
    model = {
        "type": "PartSegmentation",
        "backbone": backbone_of(state, num_patches=128, class_token=False, num_levels=3),
        "head": {"type": "PartMLPHead"},
        "parts": PARTS,
    }
    preprocessing = [UNIT_BALL, {"type": "SamplePoints", "count": 2048, "replace": True}]
    weights = rename(state, transformer_names() | _SEGMENTER)
    return Checkpoint(model, weights, preprocessing, up_axis="y", classes=CATEGORIES)


def backbone_of(state: Mapping[str, Tensor], **settings: Any) -> dict[str, Any]:
    """The backbone's config, with the authors' initialisation for the untrained control."""
    return {"type": "PointTransformer", "variant": variant_of(state), "init_std": 0.02, **settings}
