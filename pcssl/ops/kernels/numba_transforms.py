"""Moving the points of packed clouds. PyTorch's CPU kernels are slow on rows of three values."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel


@cpu_kernel
def map_clouds(
    first: int,
    end: int,
    points: np.ndarray,
    offsets: np.ndarray,
    matrices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Multiply each cloud's points by its `[3, 3]` matrix."""
    for cloud in range(first, end):
        (a, b, c), (d, e, f), (g, h, i) = matrices[cloud, 0], matrices[cloud, 1], matrices[cloud, 2]
        for row in range(np.uint64(offsets[cloud]), np.uint64(offsets[cloud + 1])):
            x, y, z = points[row, 0], points[row, 1], points[row, 2]
            out[row, 0] = a * x + b * y + c * z
            out[row, 1] = d * x + e * y + f * z
            out[row, 2] = g * x + h * y + i * z


@cpu_kernel
def interpolate_grids(
    first: int,
    end: int,
    points: np.ndarray,
    offsets: np.ndarray,
    grids: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the trilinear values of each cloud's repeating `[S, S, S, 3]` grid."""
    last, one = grids.shape[1] - 1, np.float32(1)
    for cloud in range(first, end):
        for row in range(offsets[cloud], offsets[cloud + 1]):
            x, y, z = np.floor(points[row, 0]), np.floor(points[row, 1]), np.floor(points[row, 2])
            u, v, w = points[row, 0] - x, points[row, 1] - y, points[row, 2] - z
            for corner in range(8):
                i, j, k = corner >> 2, corner >> 1 & 1, corner & 1
                weight = (u if i else one - u) * (v if j else one - v) * (w if k else one - w)
                i, j, k = int(x) + i & last, int(y) + j & last, int(z) + k & last
                for axis in range(3):
                    out[row, axis] += weight * grids[cloud, i, j, k, axis]
