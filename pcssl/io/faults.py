"""One message for whatever a format's library raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pcssl.errors import PcsslError, first_line


@contextmanager
def reading(path: Path, kind: str, way_out: str = "Fetch it again.") -> Iterator[None]:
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
