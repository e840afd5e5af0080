"""The contract of adapters."""

from collections.abc import Mapping
from typing import Any

from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS


class Adapter:
    """Wraps layers of a backbone whose weights are loaded. `model.adapter` names one."""

    def attach(self, backbone: Backbone) -> None:
        """Change the frozen backbone in place. Only what is added trains.

        To open a checkpoint, this is called on random weights, which the stored ones then replace.
        """
        raise NotImplementedError


def attach_adapter(backbone: Backbone, config: Mapping[str, Any] | None) -> None:
    """Freeze all but the backbone's `optional_tensors`, such as a class token, and adapt it."""
    if config is None:
        return
    backbone.freeze()
    for name, weight in backbone.named_parameters():
        if name in backbone.optional_tensors:
            weight.requires_grad_(True)
    MODELS.build_as(Adapter, config, "model.adapter").attach(backbone)
    backbone.train(backbone.training)
