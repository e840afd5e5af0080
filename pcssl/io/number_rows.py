"""A quick parser for text that is nothing but rows of plain numbers."""

from fractions import Fraction

import numpy as np

from pcssl.runtime.jit import cpu_kernel

_NEWLINE, _SPACE, _TAB, _MINUS, _PLUS, _POINT, _ZERO, _E = b"\n \t-+.0e"
_MOST_DIGITS = 9 * 10**17  # to which int64 can add another
_REACH = 250  # of the exponent
_POWERS = [Fraction(10) ** exponent for exponent in range(-_REACH, _REACH + 1)]
# Each power of ten as the sum of two doubles.
_TENS = np.array([(float(power), float(power - Fraction(float(power)))) for power in _POWERS])


def parse_number_rows(data: bytes, start: int, delimiter: str, width: int) -> np.ndarray | None:
    """`[width, rows]` from that offset on, or None if the text holds anything else.

    That includes numbers from 2⁵³ on, which may be integers that a double would round.
    """
    text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)[start:]
    out = np.empty((width, _count_lines(text)))
    rows = _parse(text, ord(delimiter), _TENS, out)
    return out[:, :rows] if rows > 0 else None


@cpu_kernel
def _count_lines(text: np.ndarray) -> int:
    count = 0
    for place in range(len(text)):
        count += text[place] == _NEWLINE
    return count


@cpu_kernel
def _halves(value: float) -> tuple[float, float]:
    """Of 26 bits each, so that their products are exact (Dekker, 1971)."""
    scaled = value * 134217729.0
    upper = scaled - (scaled - value)
    return upper, value - upper


@cpu_kernel
def _scaled(digits: int, exponent: int, tens: np.ndarray) -> float:
    """digits × 10^exponent, rounded once."""
    if digits < 2**53 and -22 <= exponent <= 0:
        return digits / tens[_REACH - exponent, 0]
    high, power, rest = float(digits), tens[_REACH + exponent, 0], tens[_REACH + exponent, 1]
    (a, b), (c, d), product = _halves(high), _halves(power), high * power
    error = ((a * c - product) + a * d + b * c) + b * d
    return product + (error + (high * rest + (digits - np.int64(high)) * power))


@cpu_kernel
def _parse(text: np.ndarray, delimiter: int, tens: np.ndarray, out: np.ndarray) -> int:
    """The number of rows, or -1. The text must end in a newline."""
    at, row, column = 0, 0, 0
    padding = _TAB if delimiter == _SPACE else _SPACE  # besides spaces

    def byte(place: int) -> int:
        return np.int64(text[np.uint64(place)])

    while at < len(text):
        first = byte(at)
        if first <= _SPACE and (first in (_SPACE, padding) or (first == _NEWLINE and column == 0)):
            at += 1
            continue
        at += first in (_MINUS, _PLUS)
        digits, exponent, start = 0, 0, at
        while _ZERO <= byte(at) <= _ZERO + 9:
            if digits < _MOST_DIGITS:
                digits = digits * 10 + byte(at) - _ZERO
            else:
                exponent += 1
            at += 1
        has_point = byte(at) == _POINT
        at += has_point
        while _ZERO <= byte(at) <= _ZERO + 9:
            if digits < _MOST_DIGITS:
                digits, exponent = digits * 10 + byte(at) - _ZERO, exponent - 1
            at += 1
        if at == start + has_point:
            return -1
        if byte(at) | 32 == _E:
            sign, power = -1 if byte(at + 1) == _MINUS else 1, 0
            start = at + 1 + (sign < 0 or byte(at + 1) == _PLUS)
            at = start
            while _ZERO <= byte(at) <= _ZERO + 9 and power < _REACH:
                power, at = power * 10 + byte(at) - _ZERO, at + 1
            exponent = exponent + sign * power if at > start else _REACH
        value = _scaled(digits, exponent, tens) if abs(exponent) < _REACH else np.inf
        if value >= 2**53:
            return -1
        out[column, row], start = -value if first == _MINUS else value, at
        while byte(at) == _SPACE or byte(at) == padding:
            at += 1
        if column == len(out) - 1:
            if byte(at) != _NEWLINE:
                return -1
            at, row, column = at + 1, row + 1, 0
        elif byte(at) == delimiter or (delimiter == _SPACE and at > start):
            at, column = at + (delimiter != _SPACE), column + 1
        else:
            return -1
    return row if column == 0 else -1
