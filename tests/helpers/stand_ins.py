"""Seeded weights under the names and shapes of the authors' files, and a cloud to run them on.

`stand_ins.json.gz` has, for each file, its tensors and some outputs of its authors' code for these.
"""

import gzip
import json
from math import prod
from pathlib import Path

import numpy as np
import torch


def recorded():
    return json.loads(gzip.decompress(Path(__file__).with_suffix(".json.gz").read_bytes()))


def state_of(tensors):
    """From `[name, shape, seed]`. One tensor under two names has one seed."""
    state = {}
    for name, shape, seed in tensors:
        values = np.random.default_rng(seed).random(shape, np.float32) * 2 - 1
        if name.endswith("num_batches_tracked"):
            values = np.array(0)
        elif name.endswith(("running_var", "alpha")) or (len(shape), name[-6:]) == (1, "weight"):
            values = 1 + 0.2 * values
        else:
            values *= (2 / prod(shape[1:])) ** 0.5 if shape[1:] else 0.1
        state[name] = torch.as_tensor(values)
    return state


def cloud():
    """`[1, 1024, 3]` on a warped shell, inside the unit ball."""
    points = np.random.default_rng(0).normal(size=(1, 1024, 3))
    points *= np.array([0.8, 0.5, 0.3]) / np.linalg.norm(points, axis=2, keepdims=True)
    return torch.tensor(points + 0.2 * points[..., [1, 2, 0]] ** 2, dtype=torch.float32)
