"""Mixing pairs of samples, in their points and in their pictures."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Patches


@dataclass(frozen=True, eq=False)
class Mix:
    """One draw, which student, teacher and picture all share."""

    partners: Tensor  # [B]; the last of an odd batch is its own partner
    swapped: Tensor  # [B, G]: the patch slots that come from the partner

    def patches(self, own: Patches) -> Patches:
        return Patches(
            own.centers[self.partners].where(self.swapped[:, :, None], own.centers),
            own.neighbors[self.partners].where(self.swapped[:, :, None, None], own.neighbors),
        )

    def pictures(self, own: Tensor) -> Tensor:
        """`[B, V, 3, S, S]` uint8: own left and partner's right, on a white square, shrunk to S."""
        size, paired = own.shape[-1], len(own) - len(own) % 2
        side_by_side = torch.cat([own, own[self.partners]], dim=-1)
        square = functional.pad(side_by_side, (0, 0, size // 2, size - size // 2), value=255)
        return torch.cat([square[:paired, ..., ::2, ::2], own[paired:]])


@MODELS.register_module()
@dataclass
class Mixing:
    """With `probability` for a whole batch, mixes samples (0, 1), (2, 3) and so on."""

    probability: float = 0.5

    def draw(self, generator: BatchGenerator, num_patches: int) -> Mix | None:
        if generator.shared.random() >= self.probability:
            return None
        count = max(1, int(num_patches * generator.shared.random()))
        samples = len(generator.samples)
        swapped = np.zeros((samples, num_patches), bool)
        for first in range(0, samples - 1, 2):
            swapped[
                first : first + 2,
                generator.samples[first].choice(num_patches, count, replace=False),
            ] = True
        partners = (torch.arange(samples, device=generator.device) ^ 1).clamp(max=samples - 1)
        return Mix(partners, send(swapped, generator.device))
