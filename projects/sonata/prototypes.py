"""Soft assignments of voxels to learned prototypes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import require_positive
from pcssl.models.heads import Head
from pcssl.models.initialization import init_normal
from pcssl.registry import MODELS
from pcssl.runtime.batch_split import gather_rows
from pcssl.runtime.devices import autocast

_ROUNDS = 3


@MODELS.register_module()
class PrototypeHead(Head):
    """An MLP to a unit vector, which is compared with unit prototypes.

    Args:
        in_width: Width of the input features. The task sets it.
        hidden_width, width: Widths of the MLP's two layers.
        prototypes: The number of prototypes.
        balanced_rows: The prototypes' use is measured on so many voxels of each scene.
    """

    needs = ("voxels",)
    compiled_methods = ()  # every batch has another number of rows

    def __init__(
        self,
        in_width: int,
        hidden_width: int = 4096,
        width: int = 256,
        prototypes: int = 4096,
        balanced_rows: int = 256,
    ) -> None:
        super().__init__()
        require_positive(prototypes=prototypes, balanced_rows=balanced_rows, width=width)
        self.mlp = nn.Sequential(
            nn.Linear(in_width, hidden_width), nn.GELU(), nn.Linear(hidden_width, width)
        )
        self.prototypes = nn.Parameter(torch.empty(prototypes, width))
        self.balanced_rows = balanced_rows
        nn.init.trunc_normal_(self.prototypes, std=0.02)
        init_normal(self.mlp, 0.02)

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(self.mlp(features).float(), dim=1)

    def cosines(self, units: Tensor) -> Tensor:
        with autocast(units.device, torch.float32):
            return units @ functional.normalize(self.prototypes, dim=1).T

    @torch.no_grad()
    def balance(self, scenes: Sequence[Tensor], temperature: float) -> Tensor:
        """Sinkhorn's offsets: softmax(cosines / temperature + these) uses all prototypes alike.

        They are those of the whole batch, on any number of ranks and passes.

        Args:
            scenes: For each scene of this pass, the unit vectors of its matched voxels.
        """
        slots = torch.arange(self.balanced_rows, device=self.prototypes.device)
        samples = [
            functional.pad(units, (0, 1, 0, 1))[slots * len(units) // len(slots)]
            for units in scenes
        ]
        for sample, units in zip(samples, scenes, strict=True):
            sample[:, -1] = len(units)  # its weight
        units, weights = gather_rows(torch.stack(samples)).flatten(0, 1).tensor_split([-1], dim=1)
        logits, offsets = self.cosines(units) / temperature, self.prototypes.new_zeros(())
        shares = (logits - logits.amax()).exp()
        for _ in range(_ROUNDS):
            offsets = offsets - ((weights * shares).sum(dim=0) + 1e-30).log()
            shares = (logits + offsets).softmax(dim=1)
        return offsets
