"""The shape of each neighbourhood, from the eigenvalues of its covariance."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel


@cpu_kernel
def describe_neighborhoods(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """See `terrain.features.neighborhood_features`, which gives the columns of `out`."""
    count, mean = rows.shape[1], np.empty(values.shape[1])
    for point in range(len(rows)):
        mean[:] = 0
        bottom, top = np.inf, -np.inf
        for row in rows[point]:
            for column in range(len(mean)):
                mean[column] += values[row, column] / count
            bottom, top = min(bottom, values[row, 2]), max(top, values[row, 2])
        xx = yy = zz = xy = xz = yz = 0.0
        for row in rows[point]:
            x, y, z = values[row, 0] - mean[0], values[row, 1] - mean[1], values[row, 2] - mean[2]
            xx, yy, zz = xx + x * x / count, yy + y * y / count, zz + z * z / count
            xy, xz, yz = xy + x * y / count, xz + x * z / count, yz + y * z / count
        # The roots of the characteristic polynomial, in trigonometric form.
        third = (xx + yy + zz) / 3
        a, b, c = xx - third, yy - third, zz - third
        spread = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-12
        determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
        angle = np.arccos(min(1.0, max(-1.0, determinant / (2 * spread**3)))) / 3
        high = third + 2 * spread * np.cos(angle)
        low = third + 2 * spread * np.cos(angle + 2 * np.pi / 3)
        middle = 3 * third - high - low
        # The z of an eigenvector follows from the eigenvalues and the covariance's x-y minor.
        normal = ((xx - low) * (yy - low) - xy * xy) / ((high - low) * (middle - low) + 1e-12)
        axis = ((xx - high) * (yy - high) - xy * xy) / ((high - low) * (high - middle) + 1e-12)
        length = np.sqrt(max(high, 1e-12))
        width, thickness = np.sqrt(max(middle, 0.0)), np.sqrt(max(low, 0.0))
        result = out[point]
        result[0] = (length - width) / length
        result[1] = (width - thickness) / length
        result[2] = thickness / length
        result[3], result[4] = length, thickness
        result[5] = np.sqrt(min(1.0, max(0.0, normal)))
        result[6] = np.sqrt(min(1.0, max(0.0, axis)))
        result[7], result[8] = top - bottom, np.sqrt(zz)
        for column in range(2, len(mean)):
            result[7 + column] = mean[column]
