"""A list of augmentations as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pcssl.errors import at_key
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.settings import check_kind
from pcssl.structures import PointBatch

from .augmentations import Augmentation


class Compose(Augmentation):
    """Applies augmentations in order.

    Args:
        augmentations: Built augmentations, or their configs.
        key: Where the list stands in the config, for error messages.

    Example:
        >>> augment = Compose([RandomRotate(), dict(type="RandomScale", low=0.9, high=1.1)])
        >>> view = augment(batch)
    """

    def __init__(
        self,
        augmentations: Sequence[Augmentation | Mapping[str, Any]],
        key: str = "augmentations",
    ) -> None:
        check_kind(key, augmentations, Sequence)
        self.augmentations = [
            step if isinstance(step, Augmentation) else _build(step, key, index)
            for index, step in enumerate(augmentations)
        ]

    def __call__(self, batch: PointBatch, generator: BatchGenerator | None = None) -> PointBatch:
        """A new random view. Without a generator, `torch.manual_seed` decides the draws."""
        if generator is None:
            seed = int(torch.randint(2**62, (), device="cpu"))
            generator = BatchGenerator(seed, range(len(batch)), device=batch.coords.device)
        for augmentation in self.augmentations:
            batch = augmentation(batch, generator)
        return batch


def _build(config: Mapping[str, Any], key: str, index: int) -> Augmentation:
    TRANSFORMS.require(Augmentation, config, key)
    with at_key(f"{key}.{index}"):
        return TRANSFORMS.build(config)
