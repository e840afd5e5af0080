"""The authors' checkpoints."""

from collections.abc import Mapping

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, rename
from pcssl.models import published
from pcssl.registry import IMPORTERS

_LOCAL = {
    r"cls_norm\.": "norm.",
    r"cls\.conv1\.0\.": "edges.mlp.layers.0.linear.",
    r"cls\.(?:conv1\.1|bn1)\.": "edges.mlp.layers.0.norm.",  # one layer under two names
    r"cls\.conv2\.0\.": "out.linear.",
    r"cls\.(?:conv2\.1|bn2)\.": "out.norm.",
}
_BACKBONE = {"type": "LocalTransformer", "init_std": 0.02}


def _local_names(prefix: str = "") -> dict[str, str]:
    return {
        rf"{prefix}blocks\.blocks\.(\d+)\.{theirs}": rf"backbone.local.\1.{ours}"
        for theirs, ours in _LOCAL.items()
    }


@IMPORTERS.register_module()
class PointFEMAEPretraining:
    """Imports the authors' pre-trained encoder and both decoders."""

    description = "Point-FEMAE's encoder and decoders"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"mask_token_block", "mask_token_rand"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        rules = _local_names(r"MAE_encoder\.") | published.transformer_names(r"MAE_encoder\.")
        rules |= published.decoder_names("_rand") | published.decoder_names("_block", "local_head")
        head = {"type": "PatchDecoder", "drop_path": 0.0}
        model = {"type": "PointFEMAE", "backbone": _BACKBONE, "head": head}
        return imported_encoder(model, rename(state, rules))


@IMPORTERS.register_module()
class PointFEMAEClassifier:
    """Imports the authors' fine-tuned classifiers."""

    description = "Point-FEMAE's classifier"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"blocks.blocks.0.cls_norm.weight", "cls_head_finetune.8.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        checkpoint = published.import_classifier(rename(state, _local_names()))
        checkpoint.model["backbone"] |= _BACKBONE | {"class_token": False}
        return checkpoint
