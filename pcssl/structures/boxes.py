"""Upright boxes around objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pcssl.runtime.devices import send


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of one cloud, in its coordinates.

    A row of `values` is the centre's x, y and z; the full length, width and height; and the yaw.
    That is the angle in radians from the x axis to the length, anticlockwise as seen from above.
    """

    values: Tensor  # [K, 7]; float64 on a PointCloud, and float32 in a batch
    labels: Tensor  # [K]: places in the list of classes
    scores: Tensor | None = None  # [K], of predicted ones

    @classmethod
    def of(
        cls, values: ArrayLike = (), labels: ArrayLike = (), scores: ArrayLike | None = None
    ) -> "Boxes":
        return cls(
            torch.from_numpy(np.array(values, np.float64).reshape(-1, 7)),
            torch.from_numpy(np.array(labels, np.int64)),
            None if scores is None else torch.from_numpy(np.array(scores, np.float64)),
        )

    @classmethod
    def join(cls, parts: Sequence["Boxes"]) -> "Boxes":
        scores = [part.scores for part in parts if part.scores is not None]
        return cls(
            torch.cat([part.values for part in parts]),
            torch.cat([part.labels for part in parts]),
            torch.cat(scores) if len(scores) == len(parts) else None,
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Boxes":
        """By a mask, a slice or a list of rows."""
        scores = None if self.scores is None else self.scores[rows]
        return Boxes(self.values[rows], self.labels[rows], scores)

    @property
    def centers(self) -> Tensor:
        return self.values[:, :3]

    @property
    def sizes(self) -> Tensor:
        return self.values[:, 3:6]

    @property
    def yaws(self) -> Tensor:
        return self.values[:, 6]

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Boxes":
        scores = None if self.scores is None else send(self.scores, device, dtype)
        return Boxes(send(self.values, device, dtype), send(self.labels, device), scores)

    def changed(
        self, centers: Tensor | None = None, sizes: Tensor | None = None, yaws: Tensor | None = None
    ) -> "Boxes":
        parts = (
            self.centers if centers is None else centers,
            self.sizes if sizes is None else sizes,
            (self.yaws if yaws is None else yaws)[:, None],
        )
        return replace(self, values=torch.cat(parts, dim=1))

    def shifted(self, offset: Tensor | np.ndarray) -> "Boxes":
        return self.changed(self.centers + send(offset, self.values.device, self.values.dtype))

    def axes(self) -> Tensor:
        """`[K, 3, 3]`, whose rows point along the length, the width and the height."""
        return _axes(self.yaws)

    def corners(self) -> Tensor:
        """`[K, 8, 3]`. The bits of a corner's number tell its end of length, width and height."""
        ends = send(list(product((-0.5, 0.5), repeat=3)), self.values.device, self.values.dtype)
        return self.centers[:, None] + _product(ends * self.sizes[:, None], self.axes())

    def mapped(self, matrix: Tensor) -> "Boxes":
        """Under a `[3, 3]` map of points. If that tilts or shears them, they grow to hold all."""
        axes = _product(self.axes(), matrix.T)
        moved = self.changed(_product(self.centers, matrix.T))
        return moved._around(axes, axes[:, 0, 1].atan2(axes[:, 0, 0]))

    def hulls(self) -> "Boxes":
        """The smallest boxes around these that have a yaw of 0."""
        return self._around(self.axes(), torch.zeros_like(self.yaws))

    def _around(self, axes: Tensor, yaws: Tensor) -> "Boxes":
        sizes = _product(self.sizes[:, None], _product(axes, _axes(yaws).mT).abs())[:, 0]
        return self.changed(sizes=sizes, yaws=yaws)


def _axes(yaws: Tensor) -> Tensor:
    cos, sin, zero = yaws.cos(), yaws.sin(), torch.zeros_like(yaws)
    rows = [cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1]
    return torch.stack(rows, dim=1).unflatten(1, (3, 3))


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, which mixed precision would round."""
    return (left[..., None] * right[..., None, :, :]).sum(dim=-2)
