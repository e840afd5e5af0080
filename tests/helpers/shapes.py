"""Points on surfaces, and the signed distances to those."""

import numpy as np

from pcssl.datasets import ProceduralShapes


def sphere(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def off_sphere(points):
    return np.linalg.norm(points, axis=1) - 1


def cube(count):
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.5, 0.5, (count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.choice([-0.5, 0.5], count)
    return points


def off_cube(points):
    beyond = abs(points) - 0.5
    return np.linalg.norm(beyond.clip(min=0), axis=1) + beyond.max(axis=1).clip(max=0)


def write_small_modelnet(folder):
    for split in ("train", "test"):
        shapes = ProceduralShapes(split=split, train_size=120, test_size=24, num_points=32)
        points = [shapes[index].cloud.points for index in range(len(shapes))]
        np.savez(folder / f"{split}.npz", points=points, labels=shapes.labels)
