"""Generated airborne tiles: hills with houses and trees, whose true ground is known."""

import numpy as np

from pcssl import io
from pcssl.structures import PointCloud

GROUND, TREE, HOUSE = 2, 5, 6


def hills(xy):
    return 2 * np.sin(xy[:, 0] / 20) * np.cos(xy[:, 1] / 27)


def tile(seed, count=8000, side=60):
    """Its points and codes."""
    rng = np.random.default_rng(seed)
    xy, above = rng.uniform(0, side, (count, 2)), rng.normal(0, 0.02, count)
    codes = np.full(count, GROUND)
    for number, center in enumerate(rng.uniform(6, side - 6, (10, 2))):
        offsets = xy - center
        if number % 3 == 0:
            rows = (np.abs(offsets) < 4).all(axis=1)
            above[rows], codes[rows] = 6 - np.abs(offsets[rows, 0]) / 3, HOUSE
        else:
            rows = (np.hypot(*offsets.T) < 3.5) & (rng.random(count) < 0.7) & (codes == GROUND)
            above[rows], codes[rows] = rng.uniform(2, 10, rows.sum()), TREE
    return np.column_stack([xy, hills(xy) + above]), codes


def write_tile(path, seed, clicks=None, **options):
    """With `clicks`, only so many points of each class keep their label."""
    (points, codes), rng = tile(seed, **options), np.random.default_rng(seed)
    intensity = (rng.normal(500, 150, len(codes)) + 100 * (codes == HOUSE)).clip(1).astype("u2")
    labels = codes.copy()
    for code in np.unique(codes) if clicks else ():
        labels[rng.permutation(np.flatnonzero(codes == code))[clicks:]] = 0
    io.write(path, PointCloud(points, {"classification": labels, "intensity": intensity}))
    return codes
