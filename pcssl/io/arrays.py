"""NumPy's files. Pickled objects in them are refused, never loaded."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pcssl.errors import PcsslError, first_line
from pcssl.structures import PointCloud


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise PcsslError(f"{path} does not exist. Check the path.") from error
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise PcsslError(
            f"{path} cannot be read as NumPy arrays ({first_line(error)}). "
            "Fetch it again, or save it with arrays of plain numbers or text."
        ) from error


def read_npy(path: Path) -> PointCloud:
    with _reading(path):
        # Mapping refuses a header that claims more than the file holds, without allocating.
        return PointCloud.from_array(np.array(np.lib.format.open_memmap(path, mode="r")), str(path))


def read_npz(path: Path, keys: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `keys` that the archive has, and the names of all that it holds."""
    with _reading(path), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        return {key: archive[key] for key in keys if key in archive}, archive.files
