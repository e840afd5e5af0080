"""Clouds with ties and repeats, on which kernels and their twins must agree."""

from itertools import accumulate

import numpy as np
import torch

KINDS = ["random", "ties", "repeated", "identical"]


def cloud(rng, size, kind):
    if kind == "ties":
        points = rng.integers(-2, 3, (size, 3)) / 4
    elif kind == "repeated":
        points = rng.normal(size=(max(1, size // 4), 3))[rng.integers(0, max(1, size // 4), size)]
    else:
        points = rng.normal(size=(size, 3)) if kind == "random" else np.ones((size, 3))
    return torch.tensor(points, dtype=torch.float32)


def ragged(rng, kind, sizes):
    return torch.cat([cloud(rng, size, kind) for size in sizes]), torch.tensor(
        [0, *accumulate(sizes)]
    )
