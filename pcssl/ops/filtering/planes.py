"""The planes that fit the neighbourhoods of one cloud, in float64."""

from typing import NamedTuple

import numpy as np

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
        centers, covariances = np.empty((len(rows), 3)), np.empty((len(rows), 3, 3))
        for block in blocks(len(rows)):
            near = points[rows[block]]
            shares = np.ones(near.shape[:2]) if weights is None else weights[block]
            shares = (shares / shares.sum(axis=1, keepdims=True))[:, None]
            centers[block] = (shares @ near)[:, 0]
            near -= centers[block, None]
            covariances[block] = (near.swapaxes(1, 2) * shares) @ near
        variances, axes = np.linalg.eigh(covariances)
        return cls(centers, axes, variances.clip(min=0))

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


def blocks(count: int) -> list[slice]:
    """Slices of few enough rows that their neighbours fit in the CPU cache."""
    return [slice(first, first + _ROWS_AT_ONCE) for first in range(0, count, _ROWS_AT_ONCE)]


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The `[G, C]` group means of `[N, C]` values. The `[N]` group numbers have no gaps."""
    sums = np.stack([np.bincount(groups, column) for column in values.T], axis=1)
    return sums / np.bincount(groups)[:, None]
