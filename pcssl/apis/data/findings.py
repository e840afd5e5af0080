"""What `inspect` has found, as text."""

from collections.abc import Mapping, Sequence

import numpy as np

_MAX_LINES = 20


class Findings:
    bad: dict[str, str]  # file to problem

    def facts(self) -> dict[str, str]:
        raise NotImplementedError

    def lists(self) -> dict[str, list[str]]:
        raise NotImplementedError

    def __str__(self) -> str:
        width = max(15, *map(len, self.facts())) + 2
        lines = [f"{name + ':':{width}}{value}" for name, value in self.facts().items()]
        for title, items in self.lists().items():
            shown = items if title == "Unreadable" else items[:_MAX_LINES]
            lines += ["", title, *(f"  {line}" for line in shown)]
            if len(items) > len(shown):
                lines.append(f"  and {len(items) - len(shown)} more")
        return "\n".join(lines)


def counts(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in values.items())


def quantiles(values: Sequence[float]) -> tuple[float, ...]:
    """The least, the median and the most."""
    return tuple(np.quantile(values, [0, 0.5, 1]).tolist()) if values else ()


def spread(values: tuple[float, ...], form: str, unit: str = "") -> str:
    texts = [format(value, form) for value in values]
    if len(set(texts)) > 1:
        return f"{texts[0]} to {texts[2]}{unit}, median {texts[1]}"
    return f"{texts[0]}{unit} in each" if texts else ""
