"""Errors that a user can mend."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class PcsslError(Exception):
    """Bad input. The message names the cause and the way out; commands print it alone."""


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Start the message of a `PcsslError` with the config key that it is about."""
    try:
        yield
    except PcsslError as error:
        raise PcsslError(f"{key}: {error}") from error


def suggest(name: str, known: Iterable[str]) -> str:
    """One sentence that offers the valid name nearest to `name`, or else all of them."""
    names = sorted(known)
    spellings = {known_name.lower(): known_name for known_name in names}
    if not names:
        return "Remove it."
    nearest = get_close_matches(name.lower(), spellings, n=1)
    return (
        f"Did you mean {spellings[nearest[0]]!r}?"
        if nearest
        else f"Choose from: {', '.join(names)}."
    )


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < math.inf:
            raise PcsslError(
                f"{name} must be {'finite' if value > 0 else 'above 0'}, not {value!r}."
            )


def require_at_least(minimum: int, **settings: float) -> None:
    for name, value in settings.items():
        if not value >= minimum:
            raise PcsslError(f"{name} must be at least {minimum}, not {value!r}.")


def require_share(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < 1:
            raise PcsslError(f"{name} must be from 0 to below 1, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise PcsslError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise PcsslError(f"{name} must be a whole number from {minimum}, not {value!r}.")


def require_channels(wanted: Mapping[str, int], present: Mapping[str, int], source: str) -> None:
    for name, width in wanted.items():
        if present.get(name) != width:
            raise PcsslError(
                f"{source} lacks the {width} columns of {name!r} that the model reads. Export it "
                "with them, change model.backbone.channels, or for objects add them in the "
                "preprocessing, as EstimateNormals does."
            )
