"""The authors' checkpoint."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.published import imported_encoder, part_of, rename
from pcssl.errors import PcsslError
from pcssl.models import published
from pcssl.registry import IMPORTERS


@IMPORTERS.register_module()
class TAPPretraining:
    """Imports the authors' pre-trained Transformer, without its decoder."""

    description = "TAP's Transformer"

    def recognises(self, state: Mapping[str, Tensor]) -> bool:
        return "generator.query_mlp.fc1.weight" in state

    def convert(self, state: Mapping[str, Tensor]) -> Checkpoint:
        if "cls_token" not in (encoder := part_of(state, "encoder.")):
            raise PcsslError("Of TAP's pre-trained networks, pcssl imports only the Transformer.")
        weights = rename(encoder, published.transformer_names())
        # The authors' clouds are ours after a quarter turn about z: (x, y) becomes (-y, x).
        for key in ("backbone.patch_net.first.0.weight", "backbone.position.0.weight"):
            x, y, z = weights[key].unbind(dim=1)
            weights[key] = torch.stack([y, -x, z], dim=1)
        backbone = published.backbone_of(encoder, num_patches=256, patch_radius=0.1, init_std=None)
        return replace(imported_encoder({"backbone": backbone}, weights), up_axis="z")
