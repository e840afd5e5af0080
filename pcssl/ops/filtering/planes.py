"""The planes that fit the neighbourhoods of one cloud, in float64."""

from typing import NamedTuple

import numpy as np

from ..kernels.dispatch import launch

_ROWS_AT_ONCE = 4096


class Planes(NamedTuple):
    centers: np.ndarray  # [M, 3]
    axes: np.ndarray  # [M, 3, 3], as columns, by rising variance
    variances: np.ndarray  # [M, 3], along those

    @classmethod
    def fit(
        cls, points: np.ndarray, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> "Planes":
        """Fit a plane to each group of `[M, k]` indices into `[N, 3]` points, by weighted PCA."""
        from ..kernels.numba_shapes import principal_axes

        planes = cls(
            np.empty((len(rows), 3)), np.empty((len(rows), 3, 3)), np.empty((len(rows), 3))
        )
        weights = np.ones((1, rows.shape[1])) if weights is None else weights
        inputs = points, rows.astype(np.int32, copy=False), weights
        launch(
            principal_axes, len(rows), 20 * rows.size, *map(np.ascontiguousarray, inputs), *planes
        )
        return planes

    @property
    def normals(self) -> np.ndarray:
        return self.axes[..., 0]

    def local(self, patches: np.ndarray) -> np.ndarray:
        """`[M, k, 3]` points in their planes' frames: the height, then the two tangent axes."""
        return (patches - self.centers[:, None]) @ self.axes


def quadric_terms(patches: np.ndarray) -> np.ndarray:
    """`[M, k, 6]`: the monomials of the tangent coordinates of patches from `Planes.local`."""
    tangent = patches[..., 1:]
    u, v = np.moveaxis(tangent / abs(tangent).max(axis=(1, 2), keepdims=True), 2, 0)
    return np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=2)


def quadric_residuals(patches: np.ndarray) -> np.ndarray:
    """`[M, k]`: the heights of patches from `Planes.local` above their least-squares quadrics."""
    heights, basis = patches[..., 0], np.linalg.qr(quadric_terms(patches))[0]
    return heights - dots(basis, heights[:, None] @ basis)


def blocks(count: int, size: int = _ROWS_AT_ONCE) -> list[slice]:
    """Slices of few enough rows that their neighbours fit in the CPU cache."""
    return [slice(first, first + size) for first in range(0, count, size)]


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)
