"""The authors' checkpoint, whose encoder has the form of Point-M2AE's."""

from collections.abc import Mapping

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, part_of, rename
from pcssl.registry import IMPORTERS

_ENCODER = {
    r"token_embed\.(\d)\.first_conv\.": r"backbone.merges.\1.first.",
    r"token_embed\.(\d)\.second_conv\.0\.": r"backbone.merges.\1.join.",
    r"token_embed\.(\d)\.second_conv\.1\.": r"backbone.merges.\1.second.0.",
    r"token_embed\.(\d)\.second_conv\.3\.": r"backbone.merges.\1.second.2.",
    r"encoder_pos_embeds\.": "backbone.positions.",
    r"encoder_blocks\.(\d)\.blocks\.": r"backbone.blocks.\1.",
    r"encoder_norms\.": "backbone.norms.",
}


@IMPORTERS.register_module()
class I2PMAEPretraining:
    """Imports the authors' pre-trained encoder, without its decoder and CLIP."""

    description = "I2P-MAE's or Point-M2AE's encoder (pre-train.pth)"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return {"h_encoder.encoder_norms.0.weight", "mask_token"} <= state.keys()

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        backbone = {"type": "MultiScaleTransformer", "as_published": True, "init_std": 0.02}
        model = {"backbone": backbone | {"drop_path_by_scale": False}}
        return imported_encoder(model, rename(part_of(state, "h_encoder."), _ENCODER))
