"""The authors' checkpoints."""

from collections.abc import Mapping

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, rename
from pcssl.models import published
from pcssl.registry import IMPORTERS


@IMPORTERS.register_module()
class PointMAEPretraining:
    """Imports the authors' pre-trained encoder and decoder."""

    description = "Point-MAE's encoder and decoder (pretrain.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"MAE_encoder.norm.weight", "increase_dim.0.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        model = {
            "type": "PointMAE",
            "backbone": published.backbone_of(state),
            "head": {"type": "PatchDecoder"},
        }
        rules = published.transformer_names(r"MAE_encoder\.") | published.decoder_names()
        return imported_encoder(model, rename(state, rules))


@IMPORTERS.register_module()
class PointMAEClassifier:
    """Imports the authors' fine-tuned classifiers."""

    description = "Point-MAE's classifier (modelnet_*.pth or scan_*.pth)"
    convert = staticmethod(published.import_classifier)

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return published.is_classifier(state) and published.variant_of(state) == "point_mae"


@IMPORTERS.register_module()
class PointMAEPartSegmenter:
    """Imports the authors' fine-tuned part segmenter."""

    description = "Point-MAE's part segmenter (part_seg.pth)"
    convert = staticmethod(published.import_part_segmenter)

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return published.is_part_segmenter(state) and published.variant_of(state) == "point_mae"
