"""The reader and the writer of each suffix."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.runtime.files import atomic_write
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from . import arrays, e57, las, meshes, pcd, ply, ptx, raw_rows, text
from .columns import column_names
from .faults import check_file

_READERS: dict[str, Callable[[Path], PointCloud]] = {
    ".ply": ply.read_ply,
    ".pcd": pcd.read_pcd,
    ".las": las.read_las,
    ".laz": las.read_las,
    ".e57": e57.read_e57,
    ".ptx": ptx.read_ptx,
    ".off": meshes.read_off,
    ".obj": meshes.read_obj,
    ".stl": meshes.read_stl,
    ".glb": meshes.read_glb,
    ".npz": arrays.read_npz_cloud,
    ".h5": arrays.read_hdf5_cloud,
    ".hdf5": arrays.read_hdf5_cloud,
}
# These need not name their columns.
_TABLE_READERS: dict[str, Callable[[Path, Sequence[str] | None, bool], PointCloud]] = {
    ".npy": arrays.read_npy,
    ".bin": raw_rows.read_bin,
    **dict.fromkeys(text.SUFFIXES, text.read_text),
}
_WRITERS: dict[str, Callable[[BinaryIO, PointCloud], None]] = {
    ".ply": ply.write_ply,
    ".pcd": pcd.write_pcd,
    ".las": las.write_las,
    ".laz": partial(las.write_las, compress=True),
    ".npy": arrays.write_npy,
    **{end: partial(text.write_text, suffix=end) for end in (".csv", ".xyz", ".txt", ".asc")},
}
READABLE = (*_READERS, *_TABLE_READERS)
TABLES = tuple(_TABLE_READERS)
WRITABLE = tuple(_WRITERS)
COPC = ".copc.laz"


def read(
    path: str | Path, columns: str | Sequence[str] | None = None, *, if_unnamed: bool = False
) -> PointCloud:
    """The file's own points in order, less those that are not finite (see `dropped_rows`).

    Args:
        columns: For text, `.bin` and plain `.npy`, the name of every column: "id,x,y,z".
        if_unnamed: For a mix of files: ignore `columns` if this one names its own, or has only
            three where `columns` has more.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    check_file(path)
    if suffix not in READABLE:
        raise PcsslError(f"{path} is of no known format. Save it as one of: {', '.join(READABLE)}.")
    if suffix in _TABLE_READERS:
        names = None if columns is None else column_names(columns)
        return _TABLE_READERS[suffix](path, names, if_unnamed)
    if columns is not None and not if_unnamed:
        raise PcsslError(f"{path} names its own columns. Leave out `columns`.")
    return _READERS[suffix](path)


def write(path: str | Path, cloud: PointCloud | np.ndarray) -> None:
    """Store the points and every field, in the format of the suffix. Only PLY holds faces."""
    path = Path(path)
    check_writable(path)
    cloud = cloud if isinstance(cloud, PointCloud) else PointCloud.from_array(cloud)
    if path.suffix.lower() not in las.SUFFIXES and las.has_coordinate_system(cloud):
        logger.warning(f"Warning: only LAS and LAZ can keep the coordinate system, not {path}.")
    with atomic_write(path) as stream:
        _WRITERS[path.suffix.lower()](stream, cloud)


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in WRITABLE:
        raise PcsslError(f"{path} cannot be written. Choose one of: {', '.join(WRITABLE)}.")
    if path.name.lower().endswith(COPC):
        raise PcsslError(
            f"{path} would promise a COPC index, but pcssl writes plain LAZ. Call it "
            f"{path.name[: -len(COPC)]}.laz."
        )
