"""The shape of each neighbourhood: the eigenvalues of its covariance, or a plane through it."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

_HEIGHT_RIDGE, _SLOPE_RIDGE = 0.02, 0.1


@cpu_kernel
def describe_neighborhoods(
    first: int, end: int, values: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """See `terrain.features.neighborhood_features`, which gives the columns of `out`."""
    count, mean = rows.shape[1], np.empty(values.shape[1])
    for point in range(first, end):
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


@cpu_kernel
def fit_planes(
    first: int,
    end: int,
    places: np.ndarray,
    seeds: np.ndarray,
    rows: np.ndarray,
    fades: bool,
    out: np.ndarray,
) -> None:
    """Weighted ridge regression of heights on their offsets from each of the `[N, 2]` places.

    Args:
        seeds: `[M, 4]`: x, y, height and weight. Each place uses its `rows`, nearest first.
        fades: Whether the weights fall to 0 at the farthest of those.
        out: `[N, 3]`: the height and the two slopes.
    """
    for place in range(first, end):
        east, north, last = places[place, 0], places[place, 1], rows[place, -1]
        reach = (seeds[last, 0] - east) ** 2 + (seeds[last, 1] - north) ** 2 if fades else np.inf
        total, xx, yy = _HEIGHT_RIDGE, _SLOPE_RIDGE, _SLOPE_RIDGE
        sum_x = sum_y = sum_z = xy = xz = yz = 0.0
        for row in rows[place]:
            x, y, z = seeds[row, 0] - east, seeds[row, 1] - north, seeds[row, 2]
            squared = x * x + y * y
            w = seeds[row, 3] / (squared + 0.25) ** 2 * (1 - squared / reach)
            total, sum_x, sum_y, sum_z = total + w, sum_x + w * x, sum_y + w * y, sum_z + w * z
            xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
            xz, yz = xz + w * x * z, yz + w * y * z
        # About the weighted means, the slopes are the solution of two equations.
        mean_x, mean_y, mean_z = sum_x / total, sum_y / total, sum_z / total
        xx, xy, yy = xx - sum_x * mean_x, xy - sum_x * mean_y, yy - sum_y * mean_y
        xz, yz = xz - sum_x * mean_z, yz - sum_y * mean_z
        along_x = (yy * xz - xy * yz) / (xx * yy - xy * xy)
        along_y = (xx * yz - xy * xz) / (xx * yy - xy * xy)
        out[place, 0] = mean_z - along_x * mean_x - along_y * mean_y
        out[place, 1], out[place, 2] = along_x, along_y


@cpu_kernel
def lower_by_planes(
    z: np.ndarray, offsets: np.ndarray, columns: np.ndarray, planes: np.ndarray
) -> None:
    """Subtract from z the plane of `fit_planes` in each point's column, at its offset in plan."""
    for point in range(len(z)):
        height, along_x, along_y = planes[columns[point]]
        z[point] = z[point] - height - (offsets[point, 0] * along_x + offsets[point, 1] * along_y)
