"""NumPy's and HDF5 files. Pickled objects in them are refused, never loaded."""

from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError, suggest
from pcssl.structures import PointCloud

from .faults import reading

_NUMPY = ("NumPy arrays", "Fetch it again, or save it with arrays of plain numbers or text.")


def read_npy(path: Path) -> PointCloud:
    with reading(path, *_NUMPY):
        # Mapping refuses a header that claims more than the file holds, without allocating.
        return PointCloud.from_array(np.array(np.lib.format.open_memmap(path, mode="r")), str(path))


def read_npz(path: Path, keys: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `keys` that the archive has, and the names of all that it holds."""
    with reading(path, *_NUMPY), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        return {key: archive[key] for key in keys if key in archive}, archive.files


def read_hdf5(path: Path, keys: tuple[str, ...]) -> list[np.ndarray]:
    """The arrays under `keys`, all of which must exist."""
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as archive:
        for key in keys:
            if key not in archive:
                raise PcsslError(f"{path} has no array {key!r}. {suggest(key, archive)}")
        return [np.asarray(archive[key]) for key in keys]
