"""The authors' checkpoints: a DGCNN and its projector, without the image network."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, rename
from pcssl.registry import IMPORTERS

# Each normalisation is stored under its convolution, and again on its own.
_COPIES = re.compile(r"bn\d+\.|transform_net\.bn[12]\.")
_PROJECTOR = {r"inv_head\.([01])\.": r"head.hidden.\1.", r"inv_head\.3\.": "head.out."}


def _convert(
    state: Mapping[str, Tensor],
    layers: Mapping[str, str],
    rules: Mapping[str, str],
    **settings: Any,
) -> Checkpoint:
    """`layers` maps their convolutions to our `Dense` layers."""
    rules = {**rules, **_PROJECTOR}
    for theirs, ours in layers.items():
        rules[rf"{theirs}\.0\."] = f"backbone.{ours}.linear."
        rules[rf"{theirs}\.1\."] = f"backbone.{ours}.norm."
    model = {
        "backbone": {"type": "DGCNN", "k": 15, **settings},
        "head": {
            "type": "MLPProjector",
            "hidden_width": 1024,
            "out_width": 256,
            "activation": "relu",
        },
    }
    kept = {key: tensor for key, tensor in state.items() if not _COPIES.match(key)}
    return imported_encoder(model, rename(kept, rules))


@IMPORTERS.register_module()
class CrossPointDGCNN:
    """Imports the authors' DGCNN, pre-trained for classification."""

    description = "CrossPoint's DGCNN (dgcnn_cls_best.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        needed = {"conv5.0.weight", "inv_head.3.weight"}
        return needed <= state.keys() and "conv6.0.weight" not in state

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        layers = {f"conv{number + 1}": f"convs.{number}.mlp.layers.0" for number in range(4)}
        return _convert(state, {**layers, "conv5": "embed"}, {})


@IMPORTERS.register_module()
class CrossPointPartDGCNN:
    """Imports the authors' DGCNN, pre-trained for part segmentation."""

    description = "CrossPoint's DGCNN, pre-trained for part segmentation"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        needed = {"transform_net.transform.weight", "inv_head.3.weight"}
        return needed <= state.keys() and "conv7.0.weight" not in state

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        layers = {f"conv{n + 1}": f"convs.{n // 2}.mlp.layers.{n % 2}" for n in range(5)} | {
            "conv6": "embed",
            r"transform_net\.conv1": "transform_conv.mlp.layers.0",
            r"transform_net\.conv2": "transform_conv.mlp.layers.1",
            r"transform_net\.conv3": "transform.lift",
        }
        rules = {
            r"transform_net\.linear1\.": "backbone.transform.mlp.layers.0.linear.",
            r"transform_net\.bn3\.": "backbone.transform.mlp.layers.0.norm.",  # not conv3's
            r"transform_net\.linear2\.": "backbone.transform.mlp.layers.1.linear.",
            r"transform_net\.bn4\.": "backbone.transform.mlp.layers.1.norm.",
            r"transform_net\.transform\.": "backbone.transform.out.",
        }
        widths = ((64, 64), (64, 64), (64,))
        return _convert(state, layers, rules, widths=widths, mean_pool=False, transform_net=True)
