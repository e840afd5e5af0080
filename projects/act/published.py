"""The authors' checkpoint. Their classifiers have Point-MAE's form."""

from collections.abc import Mapping

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, part_of, rename
from pcssl.models import published
from pcssl.registry import IMPORTERS


@IMPORTERS.register_module()
class ACTPretraining:
    """Imports the authors' student, without its teacher and decoder."""

    description = "ACT's encoder"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return "ACT_encoder.cls_token" in state

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        encoder = part_of(state, "ACT_encoder.", without=("lm_head.", "cls_head."))
        model = {"backbone": published.backbone_of(encoder, class_token=True)}
        return imported_encoder(model, rename(encoder, published.transformer_names()))
