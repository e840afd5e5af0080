"""Folders of generated files, and small models trained on them."""

import csv
from itertools import cycle

import numpy as np
from support import SMALL_BACKBONE

from pcssl import io
from pcssl.checkpoint import Checkpoint
from pcssl.registry import MODELS
from pcssl.runtime.randomness import torch_seed

EXTENTS = {"ball": (1, 1, 1), "disc": (1, 1, 0.1), "rod": (0.15, 0.15, 1)}
SUFFIXES = (".ply", ".npy", ".xyz", ".pcd", ".laz", ".csv")
SMALL = {f"model.backbone.{key}": value for key, value in SMALL_BACKBONE.items() if key != "type"}
SMALL |= {"auto.points": 64}


def shape(kind, rng, count=None):
    points = rng.standard_normal((count or rng.integers(80, 200), 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points * EXTENTS[kind] * rng.uniform(0.9, 1.1, 3)


def write_shapes(folder, kind, count, seed=0, change=lambda points: points):
    rng = np.random.default_rng([seed, list(EXTENTS).index(kind)])
    paths = [folder / f"{kind}{n}{end}" for n, end in zip(range(count), cycle(SUFFIXES))]
    for path in paths:
        io.write(path, change(shape(kind, rng)))
    return paths


def write_classes(root, count=5, seed=0, **options):
    for kind in EXTENTS:
        write_shapes(root / kind, kind, count, seed, **options)
    return root


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def save_classifier(path, backbone=SMALL_BACKBONE, classes=("a", "b", "c"), seed=0, **settings):
    """With random weights, and statistics that are not the identity."""
    head = dict(type="ClassifierHead", hidden_widths=(16,))
    model = dict(type="Classification", backbone=backbone, head=head, num_classes=len(classes))
    with torch_seed(seed):
        state = MODELS.build(model).state_dict()
        for name, values in state.items():
            if name.endswith("running_var"):
                values.uniform_(0.05, 0.5)
            elif name.endswith("out.weight"):
                values.normal_(std=0.3)
    steps = [dict(type="NormalizeToUnitBall", tolerance=0.0), dict(type="SamplePoints", count=64)]
    channels = dict(backbone.get("channels", {}))
    Checkpoint(model, state, steps, channels=channels, classes=list(classes), **settings).save(path)
    return path
