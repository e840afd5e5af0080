"""Vessels, devices, tools and machine parts."""

import numpy as np

from ..objects import Uniform
from ..surfaces import box, lathe, pipe, tube
from .parts import (
    SIDES,
    Shape,
    ball,
    basin,
    block,
    drum,
    hoop,
    pedestal,
    placed,
    prism,
    rounded,
)


def _smooth(radii: list[float], height: float) -> list[tuple[float, float]]:
    """A profile for `lathe` that starts with a flat bottom."""
    from scipy.interpolate import PchipInterpolator

    along = np.linspace(0, 1, 10)
    curve = PchipInterpolator(np.linspace(0, 1, len(radii)), radii)(along)
    return [(0, 0), *zip(curve, along * height, strict=True)]


def _handle(u: Uniform, radius: float, height: float) -> Shape:
    return placed(hoop(height * u(0.22, 0.35), 0.035, 220), (radius, 0, height / 2), (90, 0, 0))


def bottle(u: Uniform) -> Shape:
    radius, body, neck = u(0.12, 0.3), u(0.5, 0.8), u(0.04, 0.08)
    shoulder = body + u(0.05, 0.3)
    top = shoulder + u(0.04, 0.35)
    sides = _smooth([radius, radius * u(0.85, 1.05), radius], body)
    shape = lathe(*sides, (neck, shoulder), (neck, top), (0, top))
    return placed(shape, scale=(1, min(1, u(0.5, 2.5)), 1))


def vase(u: Uniform) -> Shape:
    radii = [u(0.1, 0.3), u(0.2, 0.5), u(0.15, 0.5), u(0.06, 0.3), u(0.08, 0.35)]
    height = u(0.6, 1.5)
    shape = basin(rounded(2, 2, max(2, u(-20, 8))), _smooth(radii, height))
    handle = _handle(u, radii[2], height)
    return shape + (handle + placed(handle, degrees=(0, 0, 180)) if u(0, 1) < 0.15 else [])


def cup(u: Uniform) -> Shape:
    height, foot = u(0.6, 1.3), u(0.22, 0.42)
    shape = lathe(*_smooth([foot, u(foot, 0.45), 0.42], height))
    if (kind := u(0, 1)) < 0.25:
        stem = u(0.3, 0.9)
        return placed(
            lathe(*_smooth([0.04, 0.35, u(0.25, 0.45)], height * 0.7)), (0, 0, stem)
        ) + lathe((0.3, 0), (0.04, 0.05), (0.04, stem))
    return shape + (_handle(u, 0.42, height) if kind < 0.8 else [])


def bowl(u: Uniform) -> Shape:
    return lathe(*_smooth([u(0.15, 0.35), u(0.38, 0.48), 0.5], u(0.08, 0.5)))


def teapot(u: Uniform) -> Shape:
    height = u(0.6, 1.1)
    shape = lathe(*_smooth([0.3, 0.48, u(0.3, 0.45), 0.2], height), (0, height + 0.08))
    return shape + _handle(u, 0.45, height) + tube((-0.4, 0, 0.25), (-0.8, 0, height), 0.1, 0.04)


def cone(u: Uniform) -> Shape:
    radius, height = u(0.2, 0.5), u(0.7, 1.3)
    shape = lathe((0, 0), (radius, 0), (u(0, 0.06), height))
    return shape + (block(2.8 * radius, 2.8 * radius, 0, 0.04) if u(0, 1) < 0.6 else [])


def barrel(u: Uniform) -> Shape:
    height, end = u(0.7, 1.5), u(0.3, 0.4)
    return lathe(*_smooth([end, u(end, 0.45), end], height), (end * (u(0, 1) < 0.4), height))


def crate(u: Uniform) -> Shape:
    width, depth, height = u(0.5, 1.5), u(0.3, 1), u(0.2, 1)
    square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, depth / 2)
    shape = basin(square, [(0, 0), (1, 0), (1, height), (u(0, 1) < 0.4, height)])
    return shape + (block(width * 1.08, depth * 1.08, -0.08, 0) if u(0, 1) < 0.4 else [])


def screen(u: Uniform) -> Shape:
    width, foot = u(0.8, 1.4), u(0.06, 0.3)
    height = width * u(0.55, 0.85)
    panel = block(width, u(0.03, 0.1), 0, height)
    if u(0, 1) < 0.25:
        panel += block(width * 0.75, u(0.3, 0.7), height * 0.1, height * 0.85, 0, 0.25)
    stand = prism(rounded(u(0.3, 0.6), u(0.2, 0.4), u(2, 8)), 0, 0.03)
    stand += block(u(0.06, 0.2), 0.05, 0, foot + height / 3, 0, 0.06)
    return placed(panel, (0, 0, foot), (-u(0, 10), 0, 0)) + stand


def laptop(u: Uniform) -> Shape:
    depth = u(0.6, 0.8)
    lid = placed(block(1, 0.02, 0, depth), (0, depth / 2, 0), (-u(-5, 40), 0, 0))
    return block(1, depth, 0, u(0.02, 0.06)) + lid


def keyboard(u: Uniform) -> Shape:
    depth = u(0.28, 0.45)
    shape = block(1, depth, 0, u(0.01, 0.04))
    for y in np.linspace(-0.38, 0.38, 5) * depth:
        shape += block(0.93, depth / 7, 0.03, 0.05, 0, y)
    return shape


def appliance(u: Uniform) -> Shape:
    """A closed case, lying or standing, with knobs, and perhaps a handle or an aerial."""
    width, depth, height = u(0.25, 1), u(0.2, 0.8), u(0.2, 1)
    shape = prism(rounded(width, depth, u(5, 20)), 0, height)
    for _ in range(int(u(0, 5))):
        at = (u(-0.35, 0.35) * width, -depth / 2, u(0.2, 0.8) * height)
        shape += placed(drum(u(0.02, 0.1), 0, u(0.01, 0.08)), at, (90, 0, 0))
    if (kind := u(0, 1)) < 0.25:
        shape += placed(hoop(width * 0.3, 0.02, 180), (0, 0, height), (90, -90, 0))
    elif kind < 0.5:
        shape += tube((width * 0.4, 0, height), (u(-0.3, 0.6), 0, height + u(0.3, 0.9)), 0.012)
    return shape


def guitar(u: Uniform) -> Shape:
    thickness, lower, neck = u(0.04, 0.12), u(0.32, 0.42), u(0.5, 0.75)
    shape = prism(rounded(lower, 0.32, 2.3), 0, thickness)
    shape += placed(
        prism(rounded(lower * u(0.7, 0.9), 0.24, u(1.5, 3)), 0, thickness), (0, 0.21, 0)
    )
    shape += block(0.055, neck, thickness - 0.025, thickness, 0, 0.25 + neck / 2)
    shape += block(0.08, 0.15, thickness - 0.03, thickness - 0.01, 0, 0.3 + neck)
    return placed(shape, degrees=(90 * (u(0, 1) < 0.6), 0, 0))


def tool(u: Uniform) -> Shape:
    shape, kind = tube((0, 0, 0), (0, 1, 0), u(0.02, 0.06), u(0.015, 0.04)), u(0, 1)
    if kind < 0.35:
        return shape + box((0, 1, 0), (u(0.2, 0.5), u(0.06, 0.15), u(0.05, 0.12)))
    if kind < 0.7:
        return shape + ball((0, 1.15, 0), (u(0.06, 0.3), u(0.15, 0.5), 0.02))
    return shape + placed(hoop(u(0.08, 0.3), 0.025, u(240, 360)), (0, 1.1, 0), (0, 0, -90))


def fastener(u: Uniform) -> Shape:
    angles, radius, head = np.arange(6) * np.pi / 3, u(0.15, 0.3), u(0.1, 0.35)
    outline = 0.45 * np.c_[np.cos(angles), np.sin(angles)] if u(0, 1) < 0.6 else rounded(1, 1, 2)
    if u(0, 1) < 0.35:  # a nut or a washer
        return basin(outline, [(0.55, 0), (1, 0), (1, head), (0.55, head), (0.55, 0)])
    return prism(outline, 0, head) + drum(radius, -u(0.6, 3), 0)


def gear(u: Uniform) -> Shape:
    teeth, height, bore = int(u(6, 20)), u(0.08, 0.5), u(0.1, 0.7)
    angles = np.arange(4 * teeth) * np.pi / 2 / teeth
    radii = np.tile([1, 1, *[u(0.7, 0.9)] * 2], teeth)[:, None]
    rings = [(bore, 0), (1, 0), (1, height), (bore, height), (bore, 0)]
    return basin(radii * np.c_[np.cos(angles), np.sin(angles)], rings)


def fitting(u: Uniform) -> Shape:
    """Pipes that meet, with flanges."""
    radius, has_flanges, shape = u(0.1, 0.3), u(0, 1) < 0.5, []
    for angle in (0, 90 * int(u(1, 3)), 270)[: int(u(2, 4))]:
        length = u(0.5, 1.2)
        arm = tube((0, 0, 0), (0, 0, length), radius)
        arm += drum(radius * 1.7, length, length + 0.06) if has_flanges else []
        shape += placed(arm, degrees=(angle, 0, 0))
    return shape


def fan(u: Uniform) -> Shape:
    count, height, blade = int(u(3, 6)), u(0.5, 1.4), ball((0.22, 0, 0), (0.2, 0.07, 0.01))
    rotor = [f for n in range(count) for f in placed(blade, degrees=(20, 0, 360 * n / count))]
    return placed(rotor + hoop(0.45, 0.01), (0, -0.08, height), (90, 0, 0)) + pedestal(
        u, 0.25, height
    )


def assembly(u: Uniform) -> Shape:
    """A few solids that touch, of no particular kind, and mostly symmetric."""
    shape, at, is_square = [], np.zeros(3), u(0, 1) < 0.7
    for _ in range(int(u(2, 7))):
        size = np.exp([u(-2.8, 0) for _ in range(3)])
        bent = pipe([(-0.5, 0, -0.5), (0, 0, 0.5), (0.5, 0, -0.5)], 0.1)
        solids = box((0, 0, 0), (1, 1, 1)), ball((0, 0, 0), 0.5), drum(0.5, -0.5, 0.5), bent
        turn = [90 * int(u(0, 4)) if is_square else u(0, 360) for _ in range(3)]
        shape += placed(solids[int(u(0, 3.4))], at, turn, size)
        at = at + size * [u(-0.5, 0.5) for _ in range(3)]
    return shape + (placed(shape, scale=(-1, 1, 1)) if u(0, 1) < 0.6 else [])


def headphones(u: Uniform) -> Shape:
    shape, ear = placed(hoop(0.5, u(0.02, 0.05), 200), degrees=(90, -90, 0)), u(0.15, 0.28)
    return shape + [
        face for side in SIDES for face in ball((side * 0.47, 0, -0.2), (0.1, ear, ear))
    ]


KINDS = (
    *(bottle, vase, cup, bowl, teapot, cone, barrel, crate, screen, laptop, keyboard, appliance),
    *(guitar, tool, fastener, gear, fitting, fan, headphones, assembly),
)
