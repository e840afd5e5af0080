"""The authors' checkpoints."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import transformer_weights
from pcssl.registry import IMPORTERS


@IMPORTERS.register_module()
class PointSDEncoder:
    """Both stages save their encoder alike: a bare state dict of Point-BERT's Transformer."""

    description = "PointSD's encoder (ckpt-stage1.pt or ckpt-stage2.pt)"

    def recognises(self, contents: Mapping[str, Any]) -> bool:
        bare = all(isinstance(value, Tensor) for value in contents.values())
        return (
            bare
            and {"cls_token", "reduce_dim.weight", "encoder.first_conv.0.weight"} <= contents.keys()
        )

    def convert(self, contents: Mapping[str, Any]) -> Checkpoint:
        return Checkpoint(
            model={"backbone": {"type": "PointTransformer", "variant": "point_bert"}},
            state_dict={
                f"backbone.{key}": value for key, value in transformer_weights(contents).items()
            },
            preprocessing=[
                {"type": "NormalizeToUnitBall"},
                {"type": "SamplePoints", "count": 1024},
            ],
            up_axis="y",
        )
