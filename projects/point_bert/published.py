"""The authors' checkpoints."""

from collections.abc import Mapping

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, part_of, rename
from pcssl.models import published
from pcssl.registry import IMPORTERS

_STUDENT = "transformer_q."
_PRETEXT = ("mask_token", "lm_head.", "cls_head.")
_DVAE = {
    "codebook$": "head.codebook",
    r"decoder\.mlp\.": "head.folding.coarse.",
    r"decoder\.final_conv\.6\.": "head.folding.fine.out.",
}
for _place, _ours in {0: "0.linear", 1: "0.norm", 3: "1.linear", 4: "1.norm"}.items():
    _DVAE[rf"decoder\.final_conv\.{_place}\."] = f"head.folding.fine.hidden.layers.{_ours}."
for _number, _graph in enumerate(("backbone.graph", "head.graph"), 1):
    _DVAE[rf"dgcnn_{_number}\.input_trans\."] = f"{_graph}.first."
    for _layer, _ours in enumerate(("edges.0", "edges.1", "edges.2", "edges.3", "last"), 1):
        for _place, _name in enumerate(("linear", "norm")):
            _DVAE[rf"dgcnn_{_number}\.layer{_layer}\.{_place}\."] = f"{_graph}.{_ours}.{_name}."


@IMPORTERS.register_module()
class PointBERTPretraining:
    """Imports the authors' pre-trained encoder, without its pretext heads."""

    description = "Point-BERT's encoder (Point-BERT.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return f"{_STUDENT}lm_head.weight" in state

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        encoder = part_of(state, _STUDENT, without=_PRETEXT)
        model = {"backbone": published.backbone_of(encoder)}
        return imported_encoder(model, rename(encoder, published.transformer_names()))


@IMPORTERS.register_module()
class PointBERTTokenizer:
    """Imports the authors' dVAE."""

    description = "Point-BERT's dVAE (dVAE.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"codebook", "dgcnn_1.input_trans.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        model = {
            "type": "PatchDVAE",
            "backbone": {"type": "PatchGraphNet"},
            "head": {"type": "WordDecoder"},
        }
        return imported_encoder(model, rename(state, published.transformer_names() | _DVAE))


@IMPORTERS.register_module()
class PointBERTClassifier:
    """Imports the authors' fine-tuned classifiers."""

    description = "Point-BERT's classifier (PointTransformer_*.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"reduce_dim.weight", "cls_head_finetune.3.weight"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        renamed = {
            k.replace("cls_head_finetune.3.", "cls_head_finetune.8."): v for k, v in state.items()
        }
        checkpoint = published.import_classifier(renamed)
        checkpoint.model["head"] |= {"hidden_widths": (256,), "norm": False}
        return checkpoint
