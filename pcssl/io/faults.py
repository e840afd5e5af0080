"""Limits on what is read, and one message for whatever a format's library raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcssl.errors import PcsslError, first_line

MAX_BYTES = 4 << 30
MAX_POINTS = 100_000_000
_SPLIT = "Cut it into tiles, or thin it out."


def check_file(path: Path) -> None:
    if not path.is_file():
        raise PcsslError(
            f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path."
        )
    if not path.stat().st_size:
        raise PcsslError(f"{path} is empty. Export or fetch it again.")
    check_bytes(path, path.stat().st_size)


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise PcsslError(
            f"{path} comes to {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB. "
            f"{_SPLIT}"
        )


def check_claim(path: Path, count: int, least_bytes: float) -> None:
    """Refuse a header's `count` of items of `least_bytes` each, before allocating for them."""
    if count < 0 or count * least_bytes > path.stat().st_size:
        raise PcsslError(
            f"{path} announces {count:,} items, which its {path.stat().st_size:,} bytes cannot "
            "hold. It is truncated or damaged; export or fetch it again."
        )
    if count > MAX_POINTS:
        raise PcsslError(f"{path} holds {count:,} items, and the limit is {MAX_POINTS:,}. {_SPLIT}")


@contextmanager
def reading(path: Path, kind: str, way_out: str = "Export or fetch it again.") -> Iterator[None]:
    try:
        yield
    except PcsslError:
        raise
    except FileNotFoundError as error:
        raise PcsslError(f"{path} does not exist. Check the path.") from error
    except Exception as error:  # parsers raise most kinds of error on damaged bytes
        raise PcsslError(
            f"{path} cannot be read as {kind} ({first_line(error)}). {way_out}"
        ) from error
