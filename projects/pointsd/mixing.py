"""CutMix-style mixing of pairs of samples, in their patches and in their pictures."""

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
    """One batch's mixing, which the student, the teacher and the pictures all share."""

    partners: Tensor  # [B]; the last of an odd batch is its own partner
    swapped: Tensor  # [B, G]: the patch slots that come from the partner

    def patches(self, patches: Patches) -> Patches:
        centers, neighbors = patches
        return Patches(
            centers[self.partners].where(self.swapped[:, :, None], centers),
            neighbors[self.partners].where(self.swapped[:, :, None, None], neighbors),
        )

    def pictures(self, pictures: Tensor) -> Tensor:
        """Put `[B, V, 3, S, S]` uint8 pictures beside their partners', padded and shrunk to S."""
        size, paired = pictures.shape[-1], len(pictures) - len(pictures) % 2
        side_by_side = torch.cat([pictures, pictures[self.partners]], dim=-1)
        square = functional.pad(side_by_side, (0, 0, size // 2, size - size // 2), value=255)
        return torch.cat([square[:paired, ..., ::2, ::2], pictures[paired:]])


@MODELS.register_module()
@dataclass
class Mixing:
    """CutMix-style patch mixing: samples 0 and 1, 2 and 3 and so on swap random patches.

    Their pictures are put side by side. Unlike in mixup, nothing is interpolated.

    Args:
        probability: Probability that a batch is mixed.
    """

    probability: float = 0.5

    def draw(self, generator: BatchGenerator, num_patches: int) -> Mix | None:
        if generator.shared.random() >= self.probability:
            return None
        count = max(1, int(num_patches * generator.shared.random()))
        samples = len(generator.samples)
        swapped = np.zeros((samples, num_patches), bool)
        for first in range(0, samples - 1, 2):
            slots = generator.samples[first].choice(num_patches, count, replace=False)
            swapped[first : first + 2, slots] = True
        partners = (torch.arange(samples, device=generator.device) ^ 1).clamp(max=samples - 1)
        return Mix(partners, send(swapped, generator.device))
