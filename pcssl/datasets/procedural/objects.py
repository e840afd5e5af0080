"""One builder for each class of object. `u(low, high)` draws a proportion."""

from collections.abc import Callable
from itertools import product

import numpy as np

from .surfaces import Surface, box, lathe, part, pipe, tube

Uniform = Callable[[float, float], float]
_CORNERS = list(product((-1, 1), repeat=2))


def _legs(u: Uniform, width: float, depth: float, height: float) -> list[Surface]:
    radius, splay = u(0.015, 0.05), u(0.85, 1.15)
    tops = [np.array([x * width * 0.45, y * depth * 0.45, height]) for x, y in _CORNERS]
    return part(
        "leg", [side for top in tops for side in tube(top * (splay, splay, 0), top, radius)]
    )


def _handle(u: Uniform, radius: float, low: float, high: float) -> list[Surface]:
    reach = radius + u(0.15, 0.35)
    path = [(radius, 0, low), (reach, 0, low), (reach, 0, high), (radius, 0, high)]
    return part("handle", pipe(path, u(0.025, 0.05)))


def _stand(u: Uniform, radius: float, height: float) -> list[Surface]:
    base, stem = lathe((u(0.15, 0.35), 0), (radius, u(0.02, 0.15)), (radius, height))
    return part("base", [base]) + part("stem", [stem])


def table(u: Uniform) -> list[Surface]:
    width, depth, height = u(0.7, 1.5), u(0.6, 1.1), u(0.4, 0.9)
    top = part("top", box((0, 0, height), (width, depth, u(0.03, 0.12))))
    return top + _legs(u, width, depth, height)


def desk(u: Uniform) -> list[Surface]:
    width, depth, height, drawers = u(0.9, 1.6), u(0.5, 0.9), u(0.5, 0.9), u(0.2, 0.45)
    parts = part("top", box((0, 0, height), (width, depth, u(0.03, 0.1))))
    parts += part("drawers", box(((width - drawers) / 2, 0, height / 2), (drawers, depth, height)))
    return parts + part("panel", box((-width / 2, 0, height / 2), (0.03, depth, height)))


def chair(u: Uniform) -> list[Surface]:
    width, depth, height, back = u(0.5, 1.1), u(0.5, 0.8), u(0.3, 0.7), u(0.25, 0.8)
    parts = part("seat", box((0, 0, height), (width, depth, u(0.03, 0.12))))
    parts += _legs(u, width, depth, height)
    return parts + part("back", box((0, depth / 2, height + back / 2), (width, u(0.03, 0.1), back)))


def sofa(u: Uniform) -> list[Surface]:
    width, depth, seat, back, arm = u(0.8, 1.8), u(0.6, 0.9), u(0.2, 0.4), u(0.6, 0.9), u(0.45, 0.6)
    parts = part("seat", box((0, 0, seat / 2), (width, depth, seat)))
    parts += part("back", box((0, depth / 2, back / 2), (width, u(0.1, 0.25), back)))
    for side in (-1, 1):
        parts += part("arm", box((side * width / 2, 0, arm / 2), (0.15, depth, arm)))
    return parts


def bed(u: Uniform) -> list[Surface]:
    width, length = u(0.7, 1.4), u(1.2, 1.8)
    mattress, head, foot = u(0.2, 0.45), u(0.55, 0.9), u(0.2, 0.6)
    parts = part("mattress", box((0, 0, mattress / 2), (width, length, mattress)))
    parts += part("head", box((0, length / 2, head / 2), (width, u(0.04, 0.15), head)))
    return parts + part("foot", box((0, -length / 2, foot / 2), (width, 0.05, foot)))


def shelf(u: Uniform) -> list[Surface]:
    width, depth, height = u(0.6, 1.4), u(0.25, 0.6), u(0.7, 1.5)
    parts = []
    for side in (-1, 1):
        parts += part("side", box((side * width / 2, 0, height / 2), (0.03, depth, height)))
    for level in np.linspace(0, height, int(u(3, 6))):
        parts += part("board", box((0, 0, level), (width, depth, 0.03)))
    return parts


def stairs(u: Uniform) -> list[Surface]:
    width, tread, rise = u(0.6, 1.4), u(0.18, 0.35), u(0.14, 0.3)
    parts = []
    for step in range(int(u(3, 7))):
        parts += part("tread", box((0, step * tread, (step + 1) * rise), (width, tread, 0.03)))
        parts += part(
            "riser", box((0, (step - 0.5) * tread, (step + 0.5) * rise), (width, 0.03, rise))
        )
    return parts


def lamp(u: Uniform) -> list[Surface]:
    height, shade, pole = u(0.6, 1.3), u(0.25, 0.5), u(0.02, 0.06)
    stand = _stand(u, pole, height)
    return stand + part(
        "shade", lathe((shade, height - u(0.2, 0.45)), (shade * u(0.3, 0.9), height))
    )


def goblet(u: Uniform) -> list[Surface]:
    stem, cup, bowl, pole = u(0.3, 0.7), u(0.3, 0.6), u(0.22, 0.45), u(0.02, 0.06)
    stand = _stand(u, pole, stem)
    waist = (bowl * u(0.7, 1), stem + cup * u(0.2, 0.5))
    return stand + part("bowl", lathe((pole, stem), waist, (bowl, stem + cup)))


def bottle(u: Uniform) -> list[Surface]:
    radius, body, shoulder, neck = u(0.2, 0.45), u(0.5, 1.0), u(0.1, 0.3), u(0.06, 0.12)
    top = body + shoulder + u(0.15, 0.45)
    sides = lathe((0, 0), (radius, 0), (radius, body), (neck, body + shoulder), (neck, top))
    return part("body", sides[:2]) + part("shoulder", sides[2:3]) + part("neck", sides[3:])


def mug(u: Uniform) -> list[Surface]:
    radius, height = u(0.3, 0.5), u(0.6, 1.2)
    body = part("body", lathe((0, 0), (radius * u(0.7, 1), 0), (radius, height)))
    return body + _handle(u, radius * 0.9, height * 0.25, height * 0.8)


def airplane(u: Uniform) -> list[Surface]:
    length, radius, span, fin = u(0.6, 1.0), u(0.07, 0.16), u(1.0, 2.0), u(0.2, 0.45)
    body = tube((0, -length, 0), (0, length * 0.7, 0), radius * 0.4, radius)
    body += tube((0, length * 0.7, 0), (0, length, 0), radius, 0.01)
    wing = box((0, u(-0.1, 0.3), 0), (span, u(0.2, 0.45), 0.03))
    tail = box((0, -length * 0.9, 0), (span * u(0.25, 0.45), 0.18, 0.02))
    tail += box((0, -length * 0.9, fin / 2), (0.02, 0.2, fin))
    return part("body", body) + part("wing", wing) + part("tail", tail)


_BUILDERS = (airplane, bed, bottle, chair, desk, goblet, lamp, mug, shelf, sofa, stairs, table)
OBJECTS = {builder.__name__: builder for builder in _BUILDERS}
