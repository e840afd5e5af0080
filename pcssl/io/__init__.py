"""One file to one `PointCloud`."""

from pathlib import Path

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .arrays import read_npy
from .meshes import read_off, read_ply

__all__ = ["read"]

_READERS = {".npy": read_npy, ".off": read_off, ".ply": read_ply}


def read(path: str | Path) -> PointCloud:
    """The file's own points in order, less those that are not finite (see `dropped_rows`)."""
    path = Path(path)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise PcsslError(f"{path} is of no known format. Save it as one of: {', '.join(_READERS)}.")
    return reader(path)
