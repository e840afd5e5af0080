"""A dataset's pictures, and what a frozen network makes of each."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from pcssl.datasets import PointDataset, ordered_batches
from pcssl.runtime.cache import cached, fingerprint
from pcssl.runtime.collectives import gather_shards
from pcssl.runtime.devices import current_dtype, default_device, send
from pcssl.structures import PointBatch

from .pictures import Pictures

_PICTURES_AT_ONCE = 64


class Viewer(Protocol):
    """The part of a teacher that depends on the picture alone."""

    @property
    def fingerprint(self) -> str | None:
        """Covers everything else that changes `encode`; None if that is not worth caching."""

    def encode(self, pictures: Tensor) -> Tensor:
        """`[n, 3, S, S]` from 0 to 1, to `[n, ...]`. They are all views of a few clouds in turn."""


class Album:
    """Draws and encodes each picture once. Only edited pictures are encoded during training.

    Encodings are cached on disk under the pictures' own bytes, so no change of data, camera or
    renderer can meet a stale one.

    Args:
        mirrored, edited: Whether `look_up` will be given a `mirror`, and an `edit`.
    """

    def __init__(
        self,
        dataset: PointDataset,
        pictures: Pictures,
        viewer: Viewer,
        mirrored: bool = False,
        edited: bool = False,
    ) -> None:
        self.viewer = viewer
        key, device = viewer.fingerprint, default_device()
        drawn, encoded = [], []
        for batch in ordered_batches(dataset, "pictures"):
            own = pictures(batch.to(device))
            if key is None or edited:
                drawn.append(own.cpu())
            if key is not None:
                sides = (own, own.flip(-1)) if mirrored else (own,)
                encoded.append(torch.stack([self._cached(key, side) for side in sides], dim=1))
        self.pictures = (
            torch.cat(gather_shards(drawn)) if key is None or edited else None
        )  # [N, V, 3, S, S]
        self.encoded = (
            None if key is None else torch.cat(gather_shards(encoded))
        )  # [N, sides, V, ...]

    def look_up(
        self,
        batch: PointBatch,
        mirror: Tensor | None = None,
        edit: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """`[B, V, ...]`: the encodings, of pictures that are mirrored and then edited.

        Args:
            mirror: `[B]` on the CPU, where the album lies.
        """
        rows, device = torch.tensor(batch.indices), batch.coords.device
        if edit is None and self.encoded is not None:
            return send(self.encoded[rows, 0 if mirror is None else mirror.long()], device)
        assert self.pictures is not None
        pictures = send(self.pictures[rows], device)
        if mirror is not None:
            pictures = pictures.flip(-1).where(send(mirror, device).view(-1, 1, 1, 1, 1), pictures)
        return self._encode(pictures if edit is None else edit(pictures))

    def _cached(self, key: str, pictures: Tensor) -> Tensor:
        arithmetic = f"{pictures.device.type} {current_dtype(pictures.device)}"
        return cached(fingerprint(key, arithmetic, pictures), lambda: self._encode(pictures))

    def _encode(self, pictures: Tensor) -> Tensor:
        parts = pictures.split(max(1, _PICTURES_AT_ONCE // pictures.shape[1]))
        encoded = [self.viewer.encode(part.flatten(0, 1) / 255) for part in parts]
        return torch.cat(encoded).unflatten(0, pictures.shape[:2])
