"""The authors' checkpoints."""

from collections.abc import Mapping

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, rename
from pcssl.models import published
from pcssl.registry import IMPORTERS


@IMPORTERS.register_module()
class PointSDEncoder:
    """Imports either stage's encoder, which is a bare state dict of Point-BERT's Transformer."""

    description = "PointSD's encoder (ckpt-stage1.pt or ckpt-stage2.pt)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        has_head = any(key.startswith("cls_head") for key in state)
        needed = {"cls_token", "reduce_dim.weight", "encoder.first_conv.0.weight"}
        return needed <= state.keys() and not has_head and not published.is_part_segmenter(state)

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        model = {"backbone": published.backbone_of(state)}
        return imported_encoder(model, rename(state, published.transformer_names()))


@IMPORTERS.register_module()
class PointSDClassifier:
    """Imports a classifier that the authors' code has fine-tuned."""

    description = "a classifier fine-tuned from PointSD"
    convert = staticmethod(published.import_classifier)

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return published.is_classifier(state) and published.variant_of(state) == "point_bert"


@IMPORTERS.register_module()
class PointSDPartSegmenter:
    """Imports a part segmenter that the authors' code has fine-tuned."""

    description = "a part segmenter fine-tuned from PointSD"
    convert = staticmethod(published.import_part_segmenter)

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return published.is_part_segmenter(state) and published.variant_of(state) == "point_bert"
