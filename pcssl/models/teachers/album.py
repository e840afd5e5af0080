"""The cache of a frozen teacher's features of a dataset's pictures."""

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

_ENCODE_BATCH_SIZE, _PIXELS_ON_GPU = 64, 64 * 224**2
_SHARE_OF_GPU = 0.05  # features that take less of its memory are kept there


class Viewer(Protocol):
    """An image encoder: the part of a teacher whose output depends on the picture alone."""

    @property
    def fingerprint(self) -> str | None:
        """A digest of the weights and settings behind `encode`, or None not to cache its output."""

    def encode(self, pictures: Tensor) -> Tensor:
        """Encode `[n, 3, S, S]` pictures in 0 to 1 as `[n, ...]`. A cloud's views are adjacent."""


class Album:
    """A cache of teacher features: each picture of a dataset is rendered and encoded once.

    Only edited pictures are encoded during training. The features are also cached on disk, keyed by
    the pictures' bytes, so a change of data, camera or renderer never finds stale ones.

    Args:
        dataset: The clouds.
        pictures: Renders or loads their views.
        viewer: Encodes the views.
        mirrored: Also encode the flipped pictures, so that `look_up` can take a `mirror`.
        edited: Keep the pictures in memory, so that `look_up` can take an `edit`.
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
        rendered, encoded = [], []
        for batch in ordered_batches(dataset, "pictures"):
            views = pictures(batch.to(device))
            if key is None or edited:
                rendered.append(views.cpu())
            if key is not None:
                flips = (views, views.flip(-1)) if mirrored else (views,)
                encoded.append(torch.stack([self._cached(key, flip) for flip in flips], dim=1))
        # [N, V, 3, S, S], and [N, flips, V, ...]
        self.pictures = torch.cat(gather_shards(rendered)) if key is None or edited else None
        self.encoded = None if key is None else torch.cat(gather_shards(encoded))
        if self.encoded is not None and device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            if self.encoded.nbytes < _SHARE_OF_GPU * memory:
                self.encoded = self.encoded.to(device)

    def look_up(
        self,
        batch: PointBatch,
        mirror: Tensor | None = None,
        edit: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """`[B, V, ...]` features of the batch's pictures.

        Args:
            mirror: `[B]` booleans on the CPU: which clouds' pictures to flip horizontally.
            edit: Changes the `[B, V, 3, S, S]` uint8 pictures after that, and before they are
                encoded.
        """
        rows, device = torch.tensor(batch.indices), batch.coords.device
        if edit is None and self.encoded is not None:
            held, flips = self.encoded.device, torch.zeros_like(rows) if mirror is None else mirror
            return send(self.encoded[send(rows, held), send(flips, held, torch.long)], device)
        assert self.pictures is not None
        pictures = send(self.pictures[rows], device)
        if mirror is not None:
            pictures = pictures.flip(-1).where(send(mirror, device).view(-1, 1, 1, 1, 1), pictures)
        return self._encode(pictures if edit is None else edit(pictures))

    def _cached(self, key: str, pictures: Tensor) -> Tensor:
        arithmetic = f"{pictures.device.type} {current_dtype(pictures.device)}"
        return cached(fingerprint(key, arithmetic, pictures), lambda: self._encode(pictures))

    def _encode(self, pictures: Tensor) -> Tensor:
        size = _ENCODE_BATCH_SIZE
        if pictures.is_cuda:  # which small pictures would not keep busy
            size = max(size, _PIXELS_ON_GPU // pictures.shape[-1] ** 2)
        parts = pictures.split(max(1, size // pictures.shape[1]))
        encoded = [self.viewer.encode(part.flatten(0, 1) / 255) for part in parts]
        return torch.cat(encoded).unflatten(0, pictures.shape[:2])
