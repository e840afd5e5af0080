"""Furniture and the fittings of rooms, in about their size in metres. The front is at -y."""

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
    carcass,
    drum,
    fronts,
    pedestal,
    placed,
    prism,
    profile,
    rounded,
    sheet,
    support,
)


def _slab(u: Uniform, width: float, depth: float, low: float, high: float) -> Shape:
    if u(0, 1) < 0.6:
        return block(width, depth, low, high)
    return prism(rounded(width, depth, max(2, u(0, 7))), low, high)


def _backrest(u: Uniform, width: float, y: float, seat: float, height: float) -> Shape:
    kind, thickness = u(0, 1), u(0.02, 0.08)
    shape = block(width, thickness, height * max(0, u(-0.6, 0.6)), height)
    if kind < 0.25:
        shape = block(width, thickness, 0.85 * height, height)
        for x in np.linspace(-width / 2, width / 2, int(u(2, 4 + 6 * width))):
            shape += tube((x, 0, 0), (x, 0, height), 0.015)
    elif kind < 0.45:
        levels = np.linspace(0.3, 1, int(u(2, 6))) * height
        shape = [face for z in levels for face in block(width, 0.02, z - 0.06, z)]
    for side in SIDES:
        shape += tube((side * width / 2, 0, 0), (side * width / 2, 0, height), 0.018)
    return placed(shape, (0, y, seat), (-u(0, 18), 0, 0))


def _arms(u: Uniform, width: float, depth: float, seat: float) -> Shape:
    top, size = seat + u(0.15, 0.28), u(0.015, 0.035)
    ends = [(-depth * 0.4, seat), (-depth * 0.4, top), (depth / 2, top)]
    return [f for s in SIDES for f in pipe([(s * width / 2, y, z) for y, z in ends], size)]


def _seating(u: Uniform, width: float, back: float, arms: float) -> Shape:
    depth, seat = u(0.38, 0.58), u(0.35, 0.52)
    shape = _slab(u, width, depth, seat, seat + u(0.02, 0.1)) + support(u, width, depth, seat)
    shape += _backrest(u, width, depth / 2, seat, u(0.3, 0.65)) if u(0, 1) < back else []
    return shape + (_arms(u, width, depth, seat) if u(0, 1) < arms else [])


def chair(u: Uniform) -> Shape:
    return _seating(u, u(0.38, 0.6), 1, 0.35)


def bench(u: Uniform) -> Shape:
    return _seating(u, u(1.0, 2.2), 0.55, 0.3)


def stool(u: Uniform) -> Shape:
    width, height = u(0.28, 0.45), u(0.35, 0.85)
    shape = prism(rounded(width, width, max(2, u(-4, 8))), height, height + u(0.03, 0.1))
    shape += _backrest(u, width, width / 2, height, u(0.1, 0.3)) if u(0, 1) < 0.2 else []
    return shape + support(u, width * 0.9, width * 0.9, height)


def sofa(u: Uniform) -> Shape:
    seats, depth, foot = int(u(1, 4.5)), u(0.7, 1.0), max(0.01, u(-0.1, 0.2))
    width, seat, back, arm = seats * u(0.55, 0.75), u(0.3, 0.45), u(0.65, 1.0), u(0.08, 0.25)
    shape = block(width, depth, foot, seat) + block(width, u(0.1, 0.25), foot, back, 0, depth / 2)
    for x in ((np.arange(seats) + 0.5) / seats - 0.5) * width if u(0, 1) < 0.6 else ():
        shape += block(0.96 * width / seats, depth * 0.8, seat, seat + 0.1, x, -0.08)
        shape += block(0.96 * width / seats, 0.14, seat + 0.1, back + 0.05, x, depth / 2 - 0.18)
    top = u(seat + 0.1, back)
    for side in SIDES if u(0, 1) < 0.85 else ():
        shape += block(arm, depth, foot, top, side * (width + arm) / 2)
    if seats > 2 and u(0, 1) < 0.35:
        shape += block(0.8, 0.9, foot, seat, width / 2 - 0.4, -depth / 2 - 0.45)
        shape += block(arm, 0.9, foot, back, width / 2, -depth / 2 - 0.45) if u(0, 1) < 0.5 else []
    return shape + support(u, width, depth, foot)


def bed(u: Uniform) -> Shape:
    width, length, foot, top = u(0.9, 2.0), u(1.9, 2.2), u(0.02, 0.25), u(0.35, 0.65)
    shape = block(width, length, foot, top) + support(u, width, length, foot)
    shape += _backrest(u, width, length / 2, foot, u(0.5, 1.3))
    if u(0, 1) < 0.4:
        shape += block(width, 0.05, foot, top + u(0, 0.3), 0, -length / 2)
    for x in (-width / 4, width / 4) if u(0, 1) < 0.7 else ():
        shape += ball((x, length / 2 - 0.3, top + 0.05), (width / 5, 0.2, 0.08))
    if u(0, 1) < 0.15:
        high = u(1.2, 1.9)
        shape += block(width, length, high - 0.25, high) + support(u, width, length, high)
    return shape


def table(u: Uniform) -> Shape:
    depth, height = u(0.5, 1.2), u(0.35, 0.8)
    width = depth * max(1, u(0.6, 2.6))
    shape = _slab(u, width, depth, height, height + u(0.02, 0.08))
    if u(0, 1) < 0.2:
        shape += block(width * 0.85, depth * 0.85, height * 0.3, height * 0.33)
    return shape + support(u, width * 0.9, depth * 0.9, height)


def desk(u: Uniform) -> Shape:
    width, depth, height, unit = u(1.0, 1.9), u(0.5, 0.85), u(0.7, 0.8), u(0.3, 0.5)
    shape = block(width, depth, height, height + 0.04)
    for side in SIDES:
        drawers = block(unit, depth, height * max(0, u(-1, 0.7)), height, side * (width - unit) / 2)
        shape += drawers if u(0, 1) < 0.55 else block(0.03, depth, 0, height, side * width / 2)
    shape += block(width, 0.02, u(0, 0.4), height, 0, depth * 0.4) if u(0, 1) < 0.5 else []
    shape += support(u, width, depth, height) if u(0, 1) < 0.3 else []
    if (kind := u(0, 1)) < 0.25:
        shape += block(0.6, 1.0, height, height + 0.04, width / 2 - 0.3, -depth / 2 - 0.5)
        shape += block(0.6, 0.03, 0, height, width / 2 - 0.3, -depth / 2 - 1)
    elif kind < 0.45:
        shape += placed(carcass(u, width, 0.25, u(0.3, 0.8), 1), (0, depth / 2 - 0.12, height))
    return shape


def _cabinet(u: Uniform, size: tuple[float, float, float], rows: int, columns: int) -> Shape:
    width, depth, height = size
    foot = max(0.01, u(-0.15, 0.25))
    body = block(width, depth, 0, height) if u(0, 1) < 0.6 else carcass(u, *size, rows - 1)
    body += fronts(u, *size, rows, columns) if u(0, 1) < 0.85 else []
    body += block(width + 0.05, depth + 0.05, height, height + 0.03) if u(0, 1) < 0.5 else []
    return placed(body, (0, 0, foot)) + support(u, width, depth, foot)


def dresser(u: Uniform) -> Shape:
    return _cabinet(u, (u(0.7, 1.6), u(0.4, 0.55), u(0.7, 1.3)), int(u(3, 6)), int(u(1, 3)))


def wardrobe(u: Uniform) -> Shape:
    return _cabinet(u, (u(0.7, 2.0), u(0.5, 0.65), u(1.7, 2.3)), 1, int(u(1, 5)))


def bedside_table(u: Uniform) -> Shape:
    width, depth, height, low = u(0.4, 0.65), u(0.35, 0.5), u(0.45, 0.7), max(0, u(-0.4, 0.7))
    body = _cabinet(u, (width, depth, height * (1 - low)), 1 + int(2.5 * (1 - low)), 1)
    return placed(body, (0, 0, height * low)) + support(u, width, depth, height * low + 0.01)


def sideboard(u: Uniform) -> Shape:
    size = u(1.0, 2.2), u(0.35, 0.6), u(0.35, 0.8)
    return carcass(u, *size, int(u(0, 3))) if u(0, 1) < 0.6 else _cabinet(u, size, 1, 3)


def bookcase(u: Uniform) -> Shape:
    width, depth, height, shelves = u(0.5, 2.0), u(0.22, 0.42), u(0.8, 2.2), int(u(2, 7))
    shape = carcass(u, width, depth, height, shelves)
    for z in np.linspace(0, height, shelves + 2)[:-1] if u(0, 1) < 0.3 else ():
        row = u(0.2, 0.9) * width
        shape += block(row, depth * 0.7, z, z + 0.7 * height / (shelves + 1), (row - width) / 2)
    return shape


def lamp(u: Uniform) -> Shape:
    height, shade, kind = u(0.35, 1.6), u(0.12, 0.3), u(0, 1)
    top = lathe((shade, -u(0.1, 0.35)), (shade * u(0.1, 1), 0))
    top = ball((0, 0, 0), shade * 0.7) if u(0, 1) < 0.2 else top
    if kind < 0.2:  # hanging
        return top + tube((0, 0, 0), (0, 0, height / 2), 0.008)
    if kind < 0.5:
        end = (0, -u(0.2, 0.6), height)
        arm = pipe([(0, 0, 0), (0, u(0, 0.2), height * u(0.5, 1)), end], 0.012)
        return drum(u(0.08, 0.18), 0, 0.03) + arm + placed(top, end, (-u(0, 50), 0, 0), 0.6)
    body = ball((0, 0, height * 0.3), (0.1, 0.1, height * 0.3)) if height < 0.7 else []
    return pedestal(u, u(0.08, 0.2), height) + body + placed(top, (0, 0, height))


def door(u: Uniform) -> Shape:
    width, height, frame = u(0.7, 1.0) * int(u(1, 2.3)), u(1.9, 2.3), u(0.05, 0.2)
    shape = block(width, 0.04, 0, height) + box((width * 0.4, 0, 1), (0.1, 0.15, 0.03))
    if u(0, 1) < 0.6:
        shape += [face for s in SIDES for face in block(0.08, frame, 0, height, s * width / 2)]
        shape += block(width, frame, height, height + 0.08)
    return shape


def curtain(u: Uniform) -> Shape:
    width, height, folds, depth = u(0.6, 3.0), u(1.2, 2.6), u(20, 60), u(0.02, 0.09)
    x, z = np.meshgrid(np.linspace(0, 1, 60), np.linspace(0, 1, 6))
    share, gather = (u(0.2, 0.5), u(0, 0.6)) if u(0, 1) < 0.5 else (0.5, 0)
    across = (x * share * (1 - gather * (1 - z) ** 0.5) - 0.5) * width
    half = sheet(np.stack([across, depth * np.sin(folds * x * share), z * height], axis=2))
    rod = tube((-width * 0.55, 0, height), (width * 0.55, 0, height), 0.015)
    return half + placed(half, scale=(-1, 1, 1)) + rod


def stairs(u: Uniform) -> Shape:
    width, tread, rise, count, kind = u(0.7, 1.6), u(0.22, 0.32), 0.18, int(u(3, 16)), u(0, 1)
    shape, turn = [], u(18, 30)
    for step in range(count):
        top = (step + 1) * rise
        if kind < 0.25:
            board = block(width, tread, top - 0.04, top, width / 2)
            shape += placed(
                board + tube((0, 0, top - rise), (0, 0, top), 0.06), degrees=(0, 0, step * turn)
            )
        else:
            low = 0 if kind < 0.4 else top - (rise if kind < 0.75 else 0.04)
            shape += block(width, tread, low, top, 0, step * tread)
    for x in (-width / 2, width / 2) if kind > 0.25 and u(0, 1) < 0.5 else ():
        length, high = count * tread, count * rise
        shape += pipe([(x, 0, 0), (x, 0, 1), (x, length, high + 0.9), (x, length, high)], 0.025)
    return shape


def fireplace(u: Uniform) -> Shape:
    width, depth, height, post = u(1.2, 1.9), u(0.12, 0.45), u(1.0, 1.4), u(0.15, 0.35)
    shape = block(width, depth, height * u(0.65, 0.8), height)
    shape += block(width + 0.2, depth + 0.12, height, height + 0.06)
    for side in SIDES:
        shape += block(post, depth, 0, height, side * (width - post) / 2)
    return shape + (block(width, depth + 0.3, 0, 0.06, 0, -0.15) if u(0, 1) < 0.4 else [])


def _tap(u: Uniform, y: float, z: float) -> Shape:
    high = z + u(0.08, 0.3)
    return pipe([(0, y, z), (0, y, high), (0, y - 0.15, high), (0, y - 0.16, high - 0.04)], 0.014)


def bathtub(u: Uniform) -> Shape:
    outline, height = rounded(u(0.7, 1.2), u(1.4, 1.9), u(2.2, 8)), u(0.4, 0.65)
    inner = [(0, 0.08), (u(0.5, 0.75), 0.1), (0.85, height), (1, height)]
    shape = basin(outline, [*inner, (u(0.7, 1), 0.02), (0, 0.02)])
    if u(0, 1) < 0.4:
        shape += basin(
            np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * outline.max(axis=0),
            [(1, 0), (1, height), (0.9, height)],
        )
    return shape + _tap(u, outline[:, 1].max(), height)


def sink(u: Uniform) -> Shape:
    width, depth, deep, kind = u(0.4, 0.7), u(0.35, 0.55), u(0.1, 0.22), u(0, 1)
    rings = [(0, 0.85 - deep), (u(0.4, 0.8), 0.86 - deep), (0.85, 0.85), (u(1, 1.3), 0.85)]
    shape = basin(rounded(width, depth, u(2, 8)), rings)
    if kind < 0.25:
        shape = placed(shape, (-width / 2, 0, 0)) + placed(shape, (width / 2, 0, 0))
    elif kind < 0.55:
        shape += lathe((u(0.08, 0.16), 0), (0.08, 0.4), (0.12, 0.85 - deep))
    elif kind < 0.75:
        shape += block(width * u(1.2, 2.2), depth * 1.2, 0, 0.84)
    return shape + _tap(u, depth / 2, 0.85)


def toilet(u: Uniform) -> Shape:
    outline, seat = rounded(u(0.35, 0.42), u(0.44, 0.56), u(2, 3)), u(0.38, 0.44)
    outer = [(u(0.55, 0.9), 0), (u(0.5, 0.8), seat * 0.45), (1, seat * 0.85), (1, seat)]
    shape = basin(outline, [*outer, (0.7, seat), (0.2, seat * 0.5)])
    shape += block(0.22, 0.25, 0, seat, 0, 0.25)
    if u(0, 1) < 0.85:
        shape += block(u(0.35, 0.52), u(0.15, 0.22), seat, seat + u(0.3, 0.45), 0, 0.35)
    lid = placed(prism(outline, 0, 0.02), (0, -0.24, 0))
    return shape + placed(lid, (0, 0.24, seat), (-90 * (u(0, 1) < 0.4), 0, 0))


def cooker_hood(u: Uniform) -> Shape:
    width, depth, flue, rim = u(0.6, 1.2), u(0.45, 0.6), u(0.1, 0.18), u(0.03, 0.12)
    y, neck = (depth / 2 - flue) * (u(0, 1) < 0.7), rim + max(0, u(-0.15, 0.45))
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
    wide, narrow = corners * (width / 2, depth / 2), corners * flue + (0, y)
    rings = [(0 * wide, 0), (wide, 0), (wide, rim), (narrow, neck), (narrow, neck + u(0.1, 0.8))]
    return sheet(np.stack([np.c_[xy, np.full(5, z)] for xy, z in rings]))


def piano(u: Uniform) -> Shape:
    width, keys = u(1.35, 1.55), u(0.68, 0.78)
    if u(0, 1) < 0.45:
        shape = block(width, 0.35, 0, u(1.0, 1.35)) + block(width, 0.3, keys - 0.12, keys, 0, -0.3)
        return shape + [f for s in SIDES for f in block(0.06, 0.06, 0, keys, s * 0.65, -0.4)]
    long = u(1.4, 2.4)
    outline = np.array([(0, 0), (1, 0), (1, 0.35), (0.7, 0.55), (0.55, 0.92), (0.25, 1), (0, 0.9)])
    outline = outline * (width, long)
    shape = prism(outline, keys - 0.1, keys + 0.22) + block(
        width, 0.2, keys - 0.1, keys, width / 2, -0.1
    )
    shape += placed(prism(outline, 0, 0.02), (0, 0, keys + 0.22), (0, -max(0, u(-15, 50)), 0))
    for x, y in ((0.1, 0.1), (width - 0.1, 0.1), (0.4, long - 0.25)):
        shape += tube((x, y, 0), (x, y, keys), 0.03, 0.06)
    return shape + (
        placed(stool(u), (width / 2, -0.6, 0), scale=(2, 1, 0.8)) if u(0, 1) < 0.4 else []
    )


def tent(u: Uniform) -> Shape:
    width, depth, height, kind = u(1.5, 4), u(1.5, 4), u(1, 2.2), u(0, 1)
    if kind < 0.35:
        return profile([(-width / 2, 0), (width / 2, 0), (0, height)], depth)
    if kind < 0.65:
        angles = np.linspace(0, np.pi / 2, 6)
        rings = list(zip(np.cos(angles), height * np.sin(angles), strict=True))
        return basin(rounded(width, depth, u(2, 5)), [(0, 0), *rings])
    shape = basin(
        rounded(width, depth, 12), [(1, height * u(0, 0.9)), (1, height), (0, height * 1.5)]
    )
    for a, b in CORNERS:
        shape += block(0.05, 0.05, 0, height, a * width * 0.47, b * depth * 0.47)
    return shape


KINDS = (
    *(chair, bench, stool, sofa, bed, table, desk, dresser, wardrobe, bedside_table, sideboard),
    *(bookcase, lamp, door, curtain, stairs, fireplace, bathtub, sink, toilet, cooker_hood),
    *(piano, tent),
)
