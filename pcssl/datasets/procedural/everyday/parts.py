"""Solids and fittings that many kinds of object share. `u(low, high)` draws a proportion."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ..objects import Uniform
from ..surfaces import Surface, box, lathe, pipe, tube

Shape = list[Surface]
SIDES = (-1, 1)
CORNERS = list(product(SIDES, repeat=2))


def placed(
    shape: Shape, at: ArrayLike = (0, 0, 0), degrees: ArrayLike = (0, 0, 0), scale: ArrayLike = 1
) -> Shape:
    """Stretched, turned about x, y and z, and moved. A stretch leaves the density a bit uneven."""
    factors = np.broadcast_to(np.asarray(scale, float), 3)
    matrix = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * factors
    growth = float(np.abs(factors * np.roll(factors, 1)).mean())

    def moved(side: Surface) -> Surface:
        return Surface(side.area * growth, lambda rng, n: side.draw(rng, n) @ matrix.T + at)

    return list(map(moved, shape))


def block(width: float, depth: float, low: float, high: float, x: float = 0, y: float = 0) -> Shape:
    """A box from the height `low` to `high`."""
    return box((x, y, (low + high) / 2), (width, depth, abs(high - low) + 1e-3))


def ball(center: ArrayLike, radii: ArrayLike) -> Shape:
    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        points = rng.standard_normal((count, 3))
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    return placed([Surface(4 * np.pi, draw)], center, scale=radii)


def drum(radius: float, low: float, high: float) -> Shape:
    """A closed cylinder about the z axis."""
    return lathe((0, low), (radius, low), (radius, high), (0, high))


def triangles(corners: np.ndarray) -> Shape:
    """A surface of `[T, 3, 3]` triangles."""
    edges = corners[:, 1:] - corners[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2 + 1e-9

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        rows = rng.choice(len(areas), count, p=areas / areas.sum())
        return (rng.dirichlet((1, 1, 1), count)[:, :, None] * corners[rows]).sum(axis=1)

    return [Surface(areas.sum(), draw)]


def sheet(grid: np.ndarray) -> Shape:
    """The surface through a `[rows, columns, 3]` grid of points."""
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[:-1, 1:], grid[1:, 1:]
    return triangles(np.stack([a, b, c, b, c, d], axis=2).reshape(-1, 3, 3))


def prism(outline: ArrayLike, low: float, high: float) -> Shape:
    """A closed outline in x and y, drawn out along z. Its middle must see all of it."""
    ring = np.asarray(outline, float)
    ring = np.r_[ring, ring[:1]]
    middle = np.broadcast_to(ring.mean(axis=0), ring.shape)
    layers = [(middle, low), (ring, low), (ring, high), (middle, high)]
    return sheet(np.stack([np.c_[xy, np.full(len(xy), z)] for xy, z in layers]))


def profile(outline: ArrayLike, width: float) -> Shape:
    """An outline in y and z, drawn out along x."""
    return placed(prism(outline, -width / 2, width / 2), degrees=(90, 0, 90))


def rounded(width: float, depth: float, squareness: float) -> np.ndarray:
    """An outline: an ellipse for a `squareness` of 2, and nearly a rectangle for 10."""
    angles = np.linspace(0, 2 * np.pi, 25)[:-1] + np.pi / 24
    circle = np.c_[np.cos(angles), np.sin(angles)]
    return np.sign(circle) * np.abs(circle) ** (2 / squareness) * (width / 2, depth / 2)


def basin(outline: np.ndarray, rings: Sequence[tuple[float, float]]) -> Shape:
    """A lathe of any outline: each ring is its scale and its height."""
    ring = np.r_[outline, outline[:1]]
    return sheet(np.stack([np.c_[ring * size, np.full(len(ring), z)] for size, z in rings]))


def hoop(radius: float, thickness: float, degrees: float = 360) -> Shape:
    """A ring in x and y, or an arc of it about +x."""
    angles = np.radians(np.linspace(-degrees / 2, degrees / 2, 11))
    return pipe(list(radius * np.c_[np.cos(angles), np.sin(angles), 0 * angles]), thickness)


def wheel(radius: float, width: float, x: float, y: float) -> Shape:
    return placed(drum(radius, -width / 2, width / 2), (x, y, radius), (0, 90, 0))


def pedestal(u: Uniform, radius: float, height: float) -> Shape:
    """One column on a disc or on a star of feet."""
    pole, count = u(0.02, 0.07), int(u(3, 6))
    if u(0, 1) < 0.55:
        return lathe((0, 0), (radius, 0), (radius, 0.02), (pole, u(0.03, 0.15)), (pole, height))
    angles, hub = np.arange(count) * 2 * np.pi / count, (0, 0, u(0.04, 0.2) * height)
    feet = [tube(hub, (radius * np.cos(a), radius * np.sin(a), 0), 0.02) for a in angles]
    return sum(feet, tube(hub, (0, 0, height), pole))


def support(u: Uniform, width: float, depth: float, height: float) -> Shape:
    """What a top or a seat stands on: legs, perhaps with rails, or panels, runners or a column."""
    kind, size, inset = u(0, 1), u(0.012, 0.04), u(0.36, 0.48)
    x, y = width * inset, depth * inset
    if kind < 0.12:
        return pedestal(u, 0.4 * min(width, depth), height)
    if kind < 0.24:
        return [f for s in SIDES for f in block(size * 1.5, depth * 0.9, 0, height, s * x)]
    if kind < 0.34:
        paths = [
            [(s * x, -y, height), (s * x, -y, 0), (s * x, y, 0), (s * x, y, height)] for s in SIDES
        ]
        return [face for path in paths for face in pipe(path, size * 0.7)]
    splay, is_round, shape = max(1, u(0.7, 1.3)), u(0, 1) < 0.5, []
    for a, b in CORNERS:
        leg = tube((a * x * splay, b * y * splay, 0), (a * x, b * y, height), size * 0.7, size)
        shape += leg if is_round else block(2 * size, 2 * size, 0, height, a * x, b * y)
    if u(0, 1) < 0.45:
        z = height * u(0.2, 0.9)
        shape += pipe([(x, y, z), (x, -y, z), (-x, -y, z), (-x, y, z), (x, y, z)], size * 0.6)
    return shape


def carcass(u: Uniform, width: float, depth: float, height: float, shelves: int) -> Shape:
    """Sides, boards and mostly a back. The front is at -y."""
    board, shape = u(0.015, 0.04), []
    for x in np.linspace(-width / 2, width / 2, 2 + int(u(0, 1) ** 2 * 3 * width / height)):
        shape += block(board, depth, 0, height, x)
    for z in np.linspace(0, height, shelves + 2):
        shape += block(width, depth, z, z + board)
    return shape + (block(width, 0.01, 0, height, 0, depth / 2) if u(0, 1) < 0.7 else [])


def fronts(u: Uniform, width: float, depth: float, height: float, rows: int, columns: int) -> Shape:
    """Doors or drawers with their handles."""
    shape, handle = [], (u(0.02, 0.15), 0.03, 0.025)
    for row, column in product(range(rows), range(columns)):
        x, z = ((column + 0.5) / columns - 0.5) * width, (row + 0.5) / rows * height
        shape += box((x, -depth / 2, z), (0.92 * width / columns, 0.025, 0.9 * height / rows))
        shape += box((x, -depth / 2 - 0.03, z), handle)
    return shape
