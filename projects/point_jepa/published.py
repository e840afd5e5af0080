"""The authors' checkpoint."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, rename
from pcssl.models import published
from pcssl.registry import IMPORTERS

# To the names of Point-MAE's code.
_STUDENT = {
    r"tokenizer\.embedding\.": "",
    r"positional_encoding\.": "pos_embed.",
    r"student\.blocks\.": "blocks.blocks.",
    r"student\.norm\.": "norm.",
}


@IMPORTERS.register_module()
class PointJEPAPretraining:
    """Imports the authors' student, without its teacher and predictor."""

    description = "Point-JEPA's encoder (a Lightning .ckpt)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"student.norm.weight", "predictor.predictor_embed.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        parts = ("tokenizer.", "positional_encoding.", "student.")
        student = rename({k: v for k, v in state.items() if k.startswith(parts)}, _STUDENT)
        for layer in ("encoder.first_conv.0", "encoder.second_conv.0"):  # which have no bias there
            student[f"{layer}.bias"] = torch.zeros(len(student[f"{layer}.weight"]))
        model = {"backbone": published.backbone_of(student, qkv_bias=True, init_std=None)}
        return imported_encoder(model, rename(student, published.transformer_names()))
