"""Vehicles, people, animals, plants, and what stands along streets. The front is at -y."""

import numpy as np

from ..objects import Uniform
from ..surfaces import box, lathe, pipe, tube
from .parts import (
    CORNERS,
    SIDES,
    Shape,
    ball,
    basin,
    block,
    hoop,
    placed,
    prism,
    profile,
    rounded,
    triangles,
    wheel,
)


def car(u: Uniform) -> Shape:
    length, width, belt, tyre = u(3.5, 5.2), u(1.6, 2.0), u(0.7, 1.15), u(0.28, 0.42)
    roof, front, rear = belt + u(0.35, 0.8), u(-0.38, -0.15), min(0.49, u(0.1, 0.65))
    body = [(-0.5, 0.2), (0.5, 0.2), (0.5, belt), (front, belt), (-0.48, belt * u(0.7, 0.95))]
    cabin = [
        (front, belt),
        (rear, belt),
        (rear - u(0.01, 0.18), roof),
        (front + u(0.06, 0.2), roof),
    ]
    shape = profile(np.multiply(body, (length, 1)), width)
    shape += profile(np.multiply(cabin, (length, 1)), width * 0.85)
    return shape + [
        f for a, b in CORNERS for f in wheel(tyre, 0.22, a * width * 0.45, b * length * 0.3)
    ]


def lorry(u: Uniform) -> Shape:
    length, height = u(5.5, 13), u(2.3, 3.8)
    if u(0, 1) < 0.4:  # a bus or a van
        shape = prism(rounded(2.4, length, 12), 0.35, height)
    else:
        shape = block(2.3, 1.8, 0.4, u(2.2, 3), 0, 0.9 - length / 2)
        shape += block(2.5, length - 2, 0.9, height if u(0, 1) < 0.7 else 1.5, 0, 1)
    return shape + [f for a, b in CORNERS for f in wheel(0.5, 0.3, a * 1.1, b * length * 0.33)]


def bicycle(u: Uniform) -> Shape:
    base, size = u(0.5, 0.7), u(0.02, 0.06)
    shape = [f for y in (-base, base) for f in placed(hoop(0.33, size), (0, y, 0.35), (0, 90, 0))]
    joints = [(-base, 0.35), (-0.4, 0.95), (0.2, 0.85), (base, 0.35), (0.05, 0.3), (-0.42, 0.8)]
    shape += pipe([(0, y, z) for y, z in joints], size) + box((0, -0.4, 1), (0.55, 0.04, 0.04))
    shape += ball((0, 0, 0.65), (0.18, 0.55, 0.25)) if size > 0.045 else []
    return shape + (placed(person(u), (0, 0.15, 0.2), (20, 0, 0), 0.9) if u(0, 1) < 0.5 else [])


def airplane(u: Uniform) -> Shape:
    radius, span, chord, sweep = u(0.04, 0.09), u(0.3, 0.65), u(0.12, 0.4), u(0, 0.35)
    body = lathe(
        (0, -0.5), (radius * 0.8, -0.42), (radius, -0.3), (radius, 0.15), (radius * 0.3, 0.5)
    )
    outline = [(0, 0), (span, sweep), (span, sweep + chord * u(0.15, 0.7)), (0, chord)]
    wing = prism(outline, -0.006, 0.006)
    half = placed(wing, (0, u(-0.25, -0.05), u(-1, 1) * radius))
    half += placed(wing, (0, 0.35, 0), scale=u(0.3, 0.45))
    for x in (0.3, 0.55)[: int(u(0, 2.5))]:
        half += tube(
            (x * span, x * sweep - 0.2, -radius), (x * span, x * sweep - 0.08, -radius), 0.025
        )
    fin = placed(wing, (0, 0.33, 0), (0, -90, 0), u(0.3, 0.45))
    return placed(body, degrees=(-90, 0, 0)) + half + placed(half, scale=(-1, 1, 1)) + fin


def boat(u: Uniform) -> Shape:
    width, height = u(0.2, 0.4), u(0.08, 0.16)
    outline = np.array(
        [(0, -1), (0.8, -0.5), (1, 0.1), (0.8, 1), (-0.8, 1), (-1, 0.1), (-0.8, -0.5)]
    )
    shape = basin(outline * (width / 2, 0.5), [(0, 0), (0.7, 0.01), (1, height), (0, height)])
    if u(0, 1) < 0.35:
        mast = (0, -0.1, u(0.7, 1.3))
        return shape + triangles(np.array([[(0, -0.1, height), mast, (0, 0.4, height + 0.05)]]))
    return shape + block(width * 0.6, u(0.15, 0.5), height, height + u(0.04, 0.2), 0, u(-0.1, 0.2))


def person(u: Uniform) -> Shape:
    build, stride, spread = u(0.8, 1.4), u(-0.35, 0.35), max(0.05, u(-0.6, 0.6))
    shape = ball((0, 0, 1.65), (0.085, 0.1, 0.12)) + ball(
        (0, 0, 1.2), (0.2 * build, 0.12 * build, 0.36)
    )
    for side in SIDES:
        knee, x = (side * 0.11, side * stride * 0.6 - u(0, 0.08), 0.48), side * 0.2 * build
        shape += tube((side * 0.09, 0, 0.95), knee, 0.09 * build, 0.06)
        shape += tube(knee, (side * u(0.08, 0.2), side * stride, 0), 0.06, 0.045)
        elbow = np.array([x + side * spread / 2, -side * stride * 0.4, 1.15 + spread / 2])
        hand = elbow + np.array([side * spread / 2, -u(0, 0.25), spread / 2 - u(0, 0.3)])
        shape += pipe([(x, 0, 1.45), elbow, hand], 0.045 * build)
    return shape


def animal(u: Uniform) -> Shape:
    leg, girth = u(0.15, 0.7), u(0.14, 0.3)
    head = (0, -u(0.55, 0.8), leg + girth + u(0, 0.5))
    shape = ball((0, 0, leg + girth), (girth, 0.5, girth)) + ball(head, (0.09, 0.17, 0.1))
    shape += tube((0, -0.35, leg + girth), head, 0.12, 0.07)
    shape += tube((0, 0.5, leg + girth), (0, u(0.55, 0.9), u(0.2, 1) * leg), 0.025)
    for a, b in CORNERS:
        x = a * girth * 0.6
        shape += tube((x, b * 0.33, leg + girth), (x, b * 0.33 + u(-0.1, 0.1), 0), 0.08, 0.03)
    return shape


def _foliage(u: Uniform, height: float) -> Shape:
    """Leaves along stems that spread from the origin."""
    stems, leaf, lean, shape, leaves = int(u(3, 25)), u(0.04, 0.25), u(0.15, 0.9), [], []
    for _ in range(stems):
        tip = height * np.array([u(-lean, lean), u(-lean, lean), u(0.4, 1)])
        shape += tube((0, 0, 0), tip, 0.004 * height)
        for _ in range(max(1, 50 // stems)):
            at = tip * u(0.4, 1)
            leaves.append([at, *(at + [leaf * u(-1, 1) * height for _ in range(3)] for _ in "ab")])
    return shape + triangles(np.array(leaves))


def plant(u: Uniform) -> Shape:
    return _foliage(u, 1)


def potted_plant(u: Uniform) -> Shape:
    radius, height = u(0.12, 0.35), u(0.2, 0.7)
    rings = [(0, 0), (radius * u(0.5, 1), 0), (radius, height), (0, height * 0.9)]
    pot = basin(rounded(2, 2, max(2, u(-10, 10))), rings)
    return pot + (placed(_foliage(u, u(0.3, 1.2)), (0, 0, height * 0.9)) if u(0, 1) < 0.85 else [])


def tree(u: Uniform) -> Shape:
    trunk, crown, kind = u(0.2, 1), u(0.3, 0.8), u(0, 1)
    shape = tube((0, 0, 0), (0, 0, trunk + 0.2), u(0.03, 0.08), 0.03)
    if kind < 0.3:
        for z in np.linspace(0, 1.2, 5):
            shape += lathe((crown * (1 - z / 1.5), trunk / 2 + z), (0, trunk / 2 + z + 0.5))
        return shape
    for _ in range(8 if kind < 0.65 else 0):
        center = crown * np.array([u(-0.6, 0.6), u(-0.6, 0.6), u(0.3, 1.4)])
        shape += ball(center + np.array([0, 0, trunk]), crown * u(0.25, 0.55))
    return shape + placed(_foliage(u, 1.6 * crown), (0, 0, trunk))


def post(u: Uniform) -> Shape:
    """A bare pole, a sign or a street lamp."""
    height, kind = u(1, 7), u(0, 1)
    shape = tube((0, 0, 0), (0, 0, height), u(0.03, 0.12))
    if kind < 0.4:
        board = prism(rounded(u(0.4, 1.2), u(0.4, 0.9), u(1, 10)), 0, 0.03)
        shape += placed(board, (0, -0.06, height), (90, 0, 0))
    elif kind < 0.8:
        end = (0, -u(0.2, 2), height + 0.3)
        shape += tube((0, 0, height), end, 0.04) + ball(end, (0.15, 0.35, 0.12))
    return shape


def fence(u: Uniform) -> Shape:
    length, height, shape = u(1.5, 5), u(0.7, 2), []
    for x in np.linspace(-length / 2, length / 2, int(u(2, 16))):
        shape += block(0.07, 0.04, 0, height, x)
    rails = np.linspace(0.2, 0.9, int(u(2, 5))) * height
    shape += [face for z in rails for face in block(length, 0.04, z, z + 0.06)]
    return placed(shape, degrees=(0, 75, 0)) if u(0, 1) < 0.2 else shape  # or a ladder


def house(u: Uniform) -> Shape:
    shape = []
    for wing in range(int(u(1, 3))):
        width, depth, eaves = u(5, 14), u(4, 9), u(2.5, 9)
        gable = [(-0.5, 0), (0.5, 0), (0.5, eaves), (0, eaves + max(0, u(-1, 4))), (-0.5, eaves)]
        walls = profile(np.multiply(gable, (depth, 1)), width)
        shape += placed(walls, (wing * u(-3, 3), wing * 4, 0), (0, 0, 90 * wing))
    return shape


def rock(u: Uniform) -> Shape:
    centers = [[u(-0.3, 0.3) for _ in range(3)] for _ in range(int(u(1, 6)))]
    return [face for at in centers for face in ball(at, [u(0.2, 0.6) for _ in range(3)])]


KINDS = (
    *(car, lorry, bicycle, airplane, boat, person, animal, plant, potted_plant, tree, post),
    *(fence, house, rock),
)
