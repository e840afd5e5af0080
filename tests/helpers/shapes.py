"""Points on surfaces, and the signed distances to those."""

import numpy as np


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
