"""What `inspect` has found, as text."""

from collections.abc import Sequence

import numpy as np

_MOST_LINES = 20


class Findings:
    bad: dict[str, str]  # file to problem

    def facts(self) -> dict[str, str]:
        raise NotImplementedError

    def lists(self) -> dict[str, list[str]]:
        raise NotImplementedError

    def __str__(self) -> str:
        lines = [f"{name + ':':17}{value}" for name, value in self.facts().items()]
        for title, own in self.lists().items():
            shown = own if title == "Unreadable" else own[:_MOST_LINES]
            lines += ["", title, *(f"  {line}" for line in shown)]
            lines += [f"  and {len(own) - len(shown)} more"] * (len(own) > len(shown))
        return "\n".join(lines)


def quantiles(values: Sequence[float]) -> tuple[float, ...]:
    """The least, the median and the most."""
    return tuple(np.quantile(values, [0, 0.5, 1]).tolist()) if values else ()


def spread(values: tuple[float, ...], form: str) -> str:
    texts = [format(value, form) for value in values]
    if len(set(texts)) > 1:
        return f"{texts[0]} to {texts[2]}, median {texts[1]}"
    return f"{texts[0]} in each" if texts else ""
