"""The shape of each neighbourhood: the eigenvalues of its covariance, or a plane through it."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

_HEIGHT_RIDGE, _SLOPE_RIDGE = 0.02, 0.1
_AT_ONCE = 64


Matrix = tuple[float, float, float, float, float, float]  # xx, yy, zz, xy, xz and yz
Vector = tuple[float, float, float]


@cpu_kernel
def _moments(
    values: np.ndarray, rows: np.ndarray, group: int, weights: np.ndarray
) -> tuple[Vector, Matrix]:
    """The mean and covariance of a group's xyz. A single row of `weights` serves all groups."""
    own, first = min(group, len(weights) - 1), rows[group, 0]
    x0, y0, z0 = values[first, 0], values[first, 1], values[first, 2]
    total = sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
    for slot in range(rows.shape[1]):
        row, w = np.uint64(rows[group, slot]), weights[own, slot]
        x, y, z = values[row, 0] - x0, values[row, 1] - y0, values[row, 2] - z0
        wx, wy, wz = w * x, w * y, w * z
        total, sx, sy, sz = total + w, sx + wx, sy + wy, sz + wz
        xx, yy, zz = xx + wx * x, yy + wy * y, zz + wz * z
        xy, xz, yz = xy + wx * y, xz + wx * z, yz + wy * z
    share = 1 / total
    x, y, z = sx * share, sy * share, sz * share
    xx, yy, zz = xx * share - x * x, yy * share - y * y, zz * share - z * z
    xy, xz, yz = xy * share - x * y, xz * share - x * z, yz * share - y * z
    return (x0 + x, y0 + y, z0 + z), (xx, yy, zz, xy, xz, yz)


@cpu_kernel
def _eigenvalues(matrix: Matrix) -> Vector:
    """Ascending. The one that stands apart is exact, and Newton's method finds it."""
    xx, yy, zz, xy, xz, yz = matrix
    third = (xx + yy + zz) * (1 / 3)
    a, b, c = xx - third, yy - third, zz - third
    spread = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) * (1 / 6))
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    # In spreads from the mean, they solve t³ - 3 t = ±constant.
    constant = min(2.0, abs(determinant) / (spread * spread * spread + 1e-300))
    root = 1.7320508 + constant * (0.1618 - 0.0139 * constant)
    for _ in range(2):
        root = (2 * root * root * root + constant) / (3 * root * root - 3)
    gap = np.sqrt(max(0.0, 3 - 0.75 * root * root))
    if determinant < 0:
        low, middle, high = -root, root / 2 - gap, root / 2 + gap
    else:
        low, middle, high = -root / 2 - gap, -root / 2 + gap, root
    return third + spread * low, third + spread * middle, third + spread * high


@cpu_kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@cpu_kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@cpu_kernel
def _unit(a: Vector) -> Vector:
    """The zero vector gives the z axis."""
    scale = 1 / np.sqrt(_dot(a, a))
    return (a[0] * scale, a[1] * scale, a[2] * scale) if scale < np.inf else (0.0, 0.0, 1.0)


@cpu_kernel
def _form(a: Vector, matrix: Matrix, b: Vector) -> float:
    xx, yy, zz, xy, xz, yz = matrix
    return _dot(a, (_dot((xx, xy, xz), b), _dot((xy, yy, yz), b), _dot((xz, yz, zz), b)))


@cpu_kernel
def _eigenvectors(matrix: Matrix, values: Vector) -> tuple[Vector, Vector, Vector]:
    """By ascending eigenvalue: the one that stands apart, and a rotation in the plane across it."""
    low, middle, high = values
    is_flat = middle - low >= high - middle
    value, (xx, yy, zz, xy, xz, yz) = low if is_flat else high, matrix
    a, b, c = (xx - value, xy, xz), (xy, yy - value, yz), (xz, yz, zz - value)
    w, second, third = _cross(a, b), _cross(a, c), _cross(b, c)
    w = second if _dot(second, second) > _dot(w, w) else w
    w = _unit(third if _dot(third, third) > _dot(w, w) else w)
    u = _unit((-w[2], 0.0, w[0]) if abs(w[0]) > abs(w[1]) else (0.0, w[2], -w[1]))
    v = _cross(w, u)
    half, mixed = (_form(u, matrix, u) - _form(v, matrix, v)) / 2, _form(u, matrix, v)
    longer = abs(half) + np.sqrt(half * half + mixed * mixed)
    p, q = (1.0, 0.0) if longer == 0 else (longer, mixed) if half > 0 else (mixed, longer)
    major = _unit((p * u[0] + q * v[0], p * u[1] + q * v[1], p * u[2] + q * v[2]))
    return (w, _cross(major, w), major) if is_flat else (_cross(major, w), major, w)


@cpu_kernel
def principal_axes(
    first: int,
    end: int,
    points: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    centers: np.ndarray,
    axes: np.ndarray,
    variances: np.ndarray,
) -> None:
    """See `filtering.planes.Planes`."""
    # In three passes, since each is one chain of waits, which the next group's can overlap.
    steps = np.empty((_AT_ONCE, 9))
    for start in range(first, end, _AT_ONCE):
        count = min(_AT_ONCE, end - start)
        for n in range(count):
            center, matrix = _moments(points, rows, start + n, weights)
            centers[start + n, 0], centers[start + n, 1], centers[start + n, 2] = center
            steps[n, 0], steps[n, 1], steps[n, 2], steps[n, 3], steps[n, 4], steps[n, 5] = matrix
        for n in range(count):
            matrix = steps[n, 0], steps[n, 1], steps[n, 2], steps[n, 3], steps[n, 4], steps[n, 5]
            steps[n, 6], steps[n, 7], steps[n, 8] = _eigenvalues(matrix)
        for n in range(count):
            matrix = steps[n, 0], steps[n, 1], steps[n, 2], steps[n, 3], steps[n, 4], steps[n, 5]
            group, values = start + n, (steps[n, 6], steps[n, 7], steps[n, 8])
            for column, axis in enumerate(_eigenvectors(matrix, values)):
                variances[group, column] = max(0.0, _form(axis, matrix, axis))
                axes[group, 0, column], axes[group, 1, column], axes[group, 2, column] = axis


@cpu_kernel
def describe_neighborhoods(
    first: int, end: int, values: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """See `terrain.features.neighborhood_features`, which gives the columns of `out`."""
    weights = np.ones((1, rows.shape[1]))
    for point in range(first, end):
        center, matrix = _moments(values, rows, point, weights)
        (xx, yy, zz, xy, _, _), (low, middle, high) = matrix, _eigenvalues(matrix)
        bottom = top = values[rows[point, 0], 2]
        for slot in range(rows.shape[1]):
            z = values[np.uint64(rows[point, slot]), 2]
            bottom, top = z if z < bottom else bottom, z if z > top else top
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
        result[7], result[8] = top - bottom, np.sqrt(max(zz, 0.0))
        result[9] = center[2]
        for column in range(3, values.shape[1]):
            total = 0.0
            for slot in range(rows.shape[1]):
                total += values[np.uint64(rows[point, slot]), column]
            result[7 + column] = total / rows.shape[1]


@cpu_kernel
def add_in_bands(
    xy: np.ndarray,
    z: np.ndarray,
    groups: np.ndarray,
    levels: np.ndarray,
    band: float,
    out: np.ndarray,
) -> None:
    """Add up each group's points, with weights that fall to 0 at `band` above and below its level.

    Args:
        out: `[groups, 4]`: the weighted sums of x, y and z, and that of the weights.
    """
    for point in range(len(z)):
        group = np.uint64(groups[point])
        weight = max(0.0, 1 - ((z[point] - levels[group]) / band) ** 2) ** 2
        out[group, 0] += weight * xy[point, 0]
        out[group, 1] += weight * xy[point, 1]
        out[group, 2] += weight * z[point]
        out[group, 3] += weight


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
