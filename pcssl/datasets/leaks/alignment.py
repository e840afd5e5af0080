"""Numba kernels that lay a sketch's probes on a cloud's points, by a similarity transform.

A cloud is `[N, 3]` and sorted by x, which should be its longest axis. Lengths are in radii.
"""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

_LARGEST_JITTER = 0.05


@cpu_kernel
def _two_nearest(
    cloud: np.ndarray, x: float, y: float, z: float, reach: float
) -> tuple[int, int, float, float]:
    """The two nearest rows within reach, or -1, and their distances."""
    low, high = 0, len(cloud)
    while low < high:
        middle = (low + high) // 2
        if cloud[middle, 0] < x:
            low = middle + 1
        else:
            high = middle
    nearest, runner_up, first, second = -1, -1, reach * reach, reach * reach
    for step in (1, -1):
        row = low if step == 1 else low - 1
        while 0 <= row < len(cloud) and (cloud[row, 0] - x) ** 2 < second:
            square = (cloud[row, 0] - x) ** 2 + (cloud[row, 1] - y) ** 2 + (cloud[row, 2] - z) ** 2
            if square < first:
                nearest, runner_up, first, second = row, nearest, square, first
            elif square < second:
                runner_up, second = row, square
            row += step
    return nearest, runner_up, np.sqrt(first), np.sqrt(second)


@cpu_kernel
def nearest_ratios(probes: np.ndarray, cloud: np.ndarray, misses: float) -> np.ndarray:
    """`[2, K]`: the ratios of `coincidence.evidence`, for the probes and for their controls.

    No columns, as soon as more than `misses` probes are far from every point.
    """
    ratios = np.ones((2, len(probes)))
    for row in range(len(probes)):
        x, y, z = probes[row, 0], probes[row, 1], probes[row, 2]
        nearest, runner_up, first, second = _two_nearest(cloud, x, y, z, 0.4)
        if first >= _LARGEST_JITTER:
            misses -= 1
            if misses < 0:
                return np.ones((2, 0))
            continue
        ratios[0, row] = first / second
        if runner_up >= 0:
            x += cloud[nearest, 0] - cloud[runner_up, 0]
            y += cloud[nearest, 1] - cloud[runner_up, 1]
            z += cloud[nearest, 2] - cloud[runner_up, 2]
            _, _, first, second = _two_nearest(cloud, x, y, z, 0.4)
            ratios[1, row] = first / second
    return ratios


@cpu_kernel
def _distance(points: np.ndarray, first: int, second: int) -> float:
    return np.sqrt(
        (points[first, 0] - points[second, 0]) ** 2
        + (points[first, 1] - points[second, 1]) ** 2
        + (points[first, 2] - points[second, 2]) ** 2
    )


@cpu_kernel
def _triangle_frame(points: np.ndarray, a: int, b: int, c: int, frame: np.ndarray) -> None:
    """Fill `frame` with three orthogonal axes as long as the side ab, and the centroid."""
    side = _distance(points, a, b)
    along, height = 0.0, 0.0
    for k in range(3):
        frame[0, k] = points[b, k] - points[a, k]
        frame[3, k] = (points[a, k] + points[b, k] + points[c, k]) / 3
        along += frame[0, k] * (points[c, k] - points[a, k]) / side**2
    for k in range(3):
        frame[1, k] = points[c, k] - points[a, k] - along * frame[0, k]
        height += frame[1, k] ** 2
    for k in range(3):
        frame[1, k] *= side / np.sqrt(height)
    for k in range(3):
        i, j = (k + 1) % 3, (k + 2) % 3
        frame[2, k] = (frame[0, i] * frame[1, j] - frame[0, j] * frame[1, i]) / side


@cpu_kernel
def _most_alike(features: np.ndarray, wanted: np.ndarray, count: int, reach: float) -> np.ndarray:
    """Up to `count` rows whose features are within reach of `wanted`, the nearest first."""
    rows, squares = np.empty(count + 1, np.int64), np.empty(count + 1)
    size, limit = 0, reach * reach
    for row in range(len(features)):
        square = 0.0
        for k in range(4):
            square += (features[row, k] - wanted[k]) ** 2
        if square < limit:
            slot = size
            while slot > 0 and squares[slot - 1] > square:
                rows[slot], squares[slot] = rows[slot - 1], squares[slot - 1]
                slot -= 1
            rows[slot], squares[slot] = row, square
            size = min(size + 1, count)
            if size == count:
                limit = squares[count - 1]
    return rows[:size]


@cpu_kernel
def _place(
    local: np.ndarray,
    frame: np.ndarray,
    cloud: np.ndarray,
    tolerance: float,
    kept: float,
    placed: np.ndarray,
) -> int:
    """Put the probes in `frame`, and count those near a point; 0 as soon as too many are not."""
    hits, odds = 0, 0.0
    gain, loss = np.log(0.9 / 0.35), np.log((1 - 0.9 * kept) / (1 - 0.35 * kept))
    for row in range(len(local)):
        for k in range(3):
            placed[row, k] = frame[3, k]
            for axis in range(3):
                placed[row, k] += local[row, axis] * frame[axis, k]
        if _two_nearest(cloud, placed[row, 0], placed[row, 1], placed[row, 2], tolerance)[0] >= 0:
            hits += 1
            odds += gain
        else:
            odds += loss
            if odds < -3:  # Wald's sequential test
                return 0
    return hits


@cpu_kernel
def align(
    probes: np.ndarray,
    probe_features: np.ndarray,
    cloud: np.ndarray,
    features: np.ndarray,
    corners: np.ndarray,
    candidates: int,
    poses: int,
    error: float,
    tolerance: float,
    kept: float,
) -> np.ndarray:
    """The probes in the pose that puts most of them on points; no rows if there is none.

    Each row of `corners` is a triangle of probes. It is tried on the similar triangles among the
    `candidates` points whose invariant features are most like its corners'. `error` bounds how far
    the two clouds' features and scales can differ, and `tolerance` how far a point can have moved.
    At most `poses` poses are checked for each triangle.
    """
    count = len(probes)
    source, frame = np.empty((4, 3)), np.empty((4, 3))
    local, placed, best = np.empty((count, 3)), np.empty((count, 3)), np.empty((count, 3))
    most = 0
    for triangle in range(len(corners)):
        a, b, c = corners[triangle, 0], corners[triangle, 1], corners[triangle, 2]
        ab, ac, bc = _distance(probes, a, b), _distance(probes, a, c), _distance(probes, b, c)
        _triangle_frame(probes, a, b, c, source)
        for row in range(count):  # in reverse, so that the corners are checked last
            for axis in range(3):
                local[count - 1 - row, axis] = 0.0
                for k in range(3):
                    offset = probes[row, k] - source[3, k]
                    local[count - 1 - row, axis] += offset * source[axis, k] / ab**2
        like_a = _most_alike(features, probe_features[a], candidates, 2 * error)
        like_b = _most_alike(features, probe_features[b], candidates, 2 * error)
        like_c = _most_alike(features, probe_features[c], candidates, 2 * error)
        to_c = np.empty((len(like_b), len(like_c)))
        for j in range(len(like_b)):
            for k in range(len(like_c)):
                to_c[j, k] = _distance(cloud, like_b[j], like_c[k])
        from_a = np.empty(len(like_c))
        budget = poses
        for i in like_a:
            for k in range(len(like_c)):
                from_a[k] = _distance(cloud, i, like_c[k])
            for j in range(len(like_b)):
                scale = _distance(cloud, i, like_b[j]) / ab
                if abs(scale - 1) > error or budget <= 0:
                    continue
                for k in range(len(like_c)):
                    misfit = abs(from_a[k] - scale * ac) + abs(to_c[j, k] - scale * bc)
                    if misfit > tolerance:
                        continue
                    _triangle_frame(cloud, i, like_b[j], like_c[k], frame)
                    shift = 0.0  # of the center, which the two clouds share
                    for m in range(3):
                        center = frame[3, m]
                        for axis in range(3):
                            for n in range(3):
                                center -= source[3, n] * source[axis, n] / ab**2 * frame[axis, m]
                        shift += center**2
                    if not shift < (error + tolerance) ** 2:
                        continue
                    budget -= 1
                    hits = _place(local, frame, cloud, tolerance, kept, placed)
                    if hits > most:
                        most, best, placed = hits, placed, best
                        if hits >= 0.95 * count:
                            return best
    return best if most >= max(0.5 * kept * count, 5) else best[:0]


@cpu_kernel
def nearest_rows(probes: np.ndarray, cloud: np.ndarray, reach: float) -> np.ndarray:
    """For each probe, the nearest row of the cloud within reach, or -1."""
    rows = np.empty(len(probes), np.int64)
    for row in range(len(probes)):
        rows[row] = _two_nearest(cloud, probes[row, 0], probes[row, 1], probes[row, 2], reach)[0]
    return rows
