"""Importing the authors' classifiers of the backbones that belong to no method."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import rename
from pcssl.errors import PcsslError
from pcssl.registry import IMPORTERS

from .backbones.point_to_pixel import AZIMUTHS
from .published import UNIT_BALL, class_names

_POINT_MLP = {
    r"embedding\.net\.0\.": "backbone.stem.linear.",
    r"embedding\.net\.1\.": "backbone.stem.norm.",
    r"local_grouper_list\.(\d)\.affine_alpha": r"backbone.stages.\1.scale",
    r"local_grouper_list\.(\d)\.affine_beta": r"backbone.stages.\1.shift",
    r"classifier\.8\.": "head.out.",
}
for _place, _part in enumerate(("linear", "norm")):
    _POINT_MLP |= {
        rf"pre_blocks_list\.(\d)\.transfer\.net\.{_place}\.": (
            rf"backbone.stages.\1.transfer.{_part}."
        ),
        rf"classifier\.{_place}\.": f"head.hidden.layers.0.{_part}.",
        rf"classifier\.{_place + 4}\.": f"head.hidden.layers.1.{_part}.",
        **{
            rf"{theirs}_blocks_list\.(\d)\.operation\.(\d)\.net{number}\.{_place}\.": (
                rf"backbone.stages.\1.{ours}.\2.{layer}.{_part}."
            )
            for theirs, ours in (("pre", "before"), ("pos", "after"))
            for number, layer in ((1, "first"), (2, "second"))
        },
    }
_SIMPLE_VIEW = {
    r"img_model\.([01])\.": r"backbone.network.stem.\1.",
    **{rf"img_model\.{3 + stage}\.": f"backbone.network.stages.{stage}." for stage in range(4)},
    r"final_fc\.model\.0\.bn\.": "backbone.norm.",
    r"final_fc\.model\.3\.": "head.hidden.layers.0.linear.",
    r"final_fc\.model\.4\.": "head.hidden.layers.0.norm.",
    r"final_fc\.model\.7\.": "head.out.",
}
_P2P_POINTS = {
    r"enc\.input_trans\.": "backbone.stem.",
    r"enc\.graph_layer\.0\.": "backbone.edges.linear.",
    r"enc\.graph_layer\.1\.": "backbone.edges.norm.",
    r"enc\.proj_layer\.": "backbone.to_pixels.",
    r"base_model\.fc\.": "head.out.",
}
_P2P_PICTURES = {
    r"enc\.img_block\.": "backbone.coloring.",
    r"enc\.img_layer\.": "backbone.coloring.2.",
    r"base_model\.(?!fc)": "backbone.network.model.",
}
_RESNETS = {2: "resnet18", 6: "resnet50", 23: "resnet101"}  # by the blocks of their third stage


def _classifier(
    backbone: Mapping[str, Any],
    hidden_widths: tuple[int, ...],
    weights: dict[str, Tensor],
    points: int = 1024,
    up_axis: str = "y",
) -> Checkpoint:
    count = len(weights["head.out.weight"])
    head = {"type": "ClassifierHead", "hidden_widths": hidden_widths}
    model = {"type": "Classification", "backbone": backbone, "head": head, "num_classes": count}
    preprocessing = [UNIT_BALL, {"type": "SampleFarthestPoints", "count": points}]
    return Checkpoint(model, weights, preprocessing, up_axis, classes=class_names(count))


@IMPORTERS.register_module()
class PointMLPClassifier:
    """Imports the authors' PointMLP or PointMLP-elite."""

    description = "PointMLP's classifier (best_checkpoint.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"local_grouper_list.0.affine_alpha", "classifier.8.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        backbone: dict[str, Any] = {"type": "PointMLP"}
        if len(state["embedding.net.0.weight"]) == 32:
            backbone |= {
                "widths": (32, 64, 128, 256, 256),
                "depths": (1, 1, 2, 1),
                "expansion": 0.25,
            }
        flat = {key: value.flatten() if "affine" in key else value for key, value in state.items()}
        return _classifier(backbone, (512, 256), rename(flat, _POINT_MLP))


@IMPORTERS.register_module()
class SimpleViewClassifier:
    """Imports the authors' SimpleView."""

    description = "SimpleView's classifier (model_*.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"img_model.0.weight", "final_fc.model.7.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        weights = rename(state, _SIMPLE_VIEW, as_linear=False)
        return _classifier({"type": "SimpleView"}, (128,), weights)


@IMPORTERS.register_module()
class P2PClassifier:
    """Imports the authors' P2P on a ResNet."""

    description = "P2P's classifier (ResNet-*-ModelNet40.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"enc.input_trans.weight", "enc.img_layer.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        blocks = {key.split(".")[2] for key in state if key.startswith("base_model.layer3.")}
        if len(blocks) not in _RESNETS or "base_model.fc.weight" not in state:
            raise PcsslError("Of P2P's files, pcssl imports those of ResNet-18, -50 and -101.")
        weights = rename(rename(state, _P2P_PICTURES, as_linear=False), _P2P_POINTS)
        # The authors' clouds are ours after a quarter turn about z: (x, y) becomes (y, -x).
        x, y, z = weights["backbone.stem.weight"].unbind(dim=1)
        weights["backbone.stem.weight"] = torch.stack([-y, x, z], dim=1)
        backbone = {
            "type": "P2P",
            "network": {"type": "TimmNetwork", "name": _RESNETS[len(blocks)]},
            "azimuths": [azimuth + 90 for azimuth in AZIMUTHS],
        }
        return _classifier(backbone, (), weights, points=4096, up_axis="z")
