"""The trainable part of a frozen UNet."""

from copy import deepcopy

from torch import nn


class Adapter(nn.ModuleDict):
    """Trainable copies of the key and value projections of a UNet's cross-attention layers.

    They replace the text's projections in `unet`. The paper keeps a text branch beside them, but
    with a weight of zero.
    """

    def __init__(self, unet: nn.Module) -> None:
        super().__init__()
        for path, layer in list(unet.named_modules()):
            if path.endswith(".attn2"):
                matrices = {
                    name: deepcopy(layer.get_submodule(name)).requires_grad_()
                    for name in ("to_k", "to_v")
                }
                for name, matrix in matrices.items():
                    setattr(layer, name, matrix)
                self[path.replace(".", "/")] = nn.ModuleDict(matrices)
