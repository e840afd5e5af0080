"""NumPy's and HDF5 files. Pickled objects in them are refused, never loaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import numpy as np

from pcssl.errors import PcsslError, suggest
from pcssl.runtime.files import atomic_write
from pcssl.structures import PointCloud

from .array_folders import as_columns, field_files
from .columns import (
    as_records,
    cloud_from_columns,
    columns_of,
    named,
    record_columns,
    row_count,
    xyz_names,
)
from .editing import Edit, StoredColumns
from .faults import check_bytes, reading

_NUMPY = ("NumPy arrays", "Fetch it again, or save it with arrays of plain numbers or text.")
_POINT_KEYS = ("points", "xyz", "coords", "coord", "pos", "pc", "vertices", "data")
_TRIPLES = {
    **dict.fromkeys(("normal", "normals"), ("nx", "ny", "nz")),
    **dict.fromkeys(("color", "colors", "rgb"), ("red", "green", "blue")),
}


def load_npy(path: Path) -> np.ndarray:
    with reading(path, *_NUMPY):
        # Mapping refuses a header that claims more than the file holds, without allocating.
        return np.array(np.lib.format.open_memmap(path, mode="r"))


def read_npy(path: Path, columns: Sequence[str] | None, if_unnamed: bool) -> PointCloud:
    with reading(path, *_NUMPY):
        array = load_npy(path)
        if columns and if_unnamed and (array.dtype.names or array.shape[-1] == 3 < len(columns)):
            columns = None
        if field_files(path):
            stored = _stored_columns(array, columns, path)
            return cloud_from_columns(stored, path, header={"columns": columns})
        if columns is not None:
            stored = named(array, columns, path)
            return cloud_from_columns(stored, path, header={"columns": columns})
        if array.dtype.names:
            return cloud_from_columns(record_columns(array.ravel()), path)
        cloud = PointCloud.from_array(array, str(path))
        if cloud.fields and len(cloud) > 2 and (np.diff(array[:, 0]) == 1).all():
            raise PcsslError(
                f"The first column of {path} may number the rows. Name each column by --columns "
                "(in Python, columns=)."
            )
        return cloud


def write_npy(stream: BinaryIO, cloud: PointCloud) -> None:
    """`[N, 3]`, or records with named columns if there are fields."""
    np.save(stream, as_records(columns_of(cloud)) if cloud.fields else cloud.points)


def copy_npy(source: Path, stream: BinaryIO, edit: Edit, columns: Sequence[str] | None) -> None:
    """Write an edited copy in the source's dtypes. A plain array stays plain if it can.

    A folder of arrays becomes one file of records.
    """
    array = load_npy(source)
    stored = _stored_columns(array, columns, source)
    types = {name: values.dtype for name, values in stored.items()}
    edited = edit.apply(StoredColumns(stored, types)).values
    if array.dtype.names or columns or len(edited) > array.shape[1]:
        records = as_records(edited)
        is_grid = array.dtype.names and edit.other_rows == "keep"
        np.save(stream, records.reshape(array.shape) if is_grid else records)
    else:
        np.save(stream, np.stack(list(edited.values()), axis=1))


def _stored_columns(
    array: np.ndarray, columns: Sequence[str] | None, path: Path
) -> dict[str, np.ndarray]:
    """The columns of `array`, and if `path` is in a folder of arrays, those of the other files."""
    if array.dtype.names:
        stored = record_columns(array.ravel())
    else:
        names = columns or [*"xyz", *(f"extra__{index}" for index in range(array.shape[-1] - 3))]
        stored = named(array, names, path)
    return stored | as_columns(load_fields(path), row_count(stored), path.parent)


def load_fields(path: Path) -> dict[str, np.ndarray]:
    """The arrays beside a `coord.npy`, by the names of their fields."""
    return {name: load_npy(file) for name, file in field_files(path).items()}


def read_npz(path: Path, keys: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `keys` that the archive has, and the names of all that it holds."""
    with reading(path, *_NUMPY), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        return {key: archive[key] for key in keys if key in archive}, archive.files


def write_npz(path: Path, comment: str, **arrays: Any) -> None:
    with atomic_write(path) as stream:
        np.savez(stream, **arrays)
        with ZipFile(stream, "a") as archive:
            archive.comment = comment.encode()


def read_npz_cloud(path: Path) -> PointCloud:
    with reading(path, *_NUMPY), path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
        check_bytes(path, sum(member.file_size for member in ZipFile(stream).infolist()))
        return _cloud_from_arrays({key: np.asarray(archive[key]) for key in archive}, path)


def read_hdf5(path: Path, keys: tuple[str, ...]) -> list[np.ndarray]:
    """The arrays under `keys`, all of which must exist."""
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as archive:
        stored = _hdf5_datasets(archive, path)
        for key in keys:
            if key not in stored:
                raise PcsslError(f"{path} has no array {key!r}. {suggest(key, stored)}")
        return [np.asarray(stored[key]) for key in keys]


def read_hdf5_cloud(path: Path) -> PointCloud:
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as archive:
        stored = _hdf5_datasets(archive, path)
        check_bytes(path, sum(array.nbytes for array in stored.values()))
        return _cloud_from_arrays({key: np.asarray(array) for key, array in stored.items()}, path)


def _hdf5_datasets(archive: Any, path: Path) -> dict[str, Any]:
    """The file's datasets by path. Links are not followed, so no other file is opened."""
    import h5py

    items: dict[str, Any] = {}
    archive.visititems(items.__setitem__)
    arrays = {key: item for key, item in items.items() if isinstance(item, h5py.Dataset)}
    for key, array in arrays.items():
        if array.is_virtual or array.external:
            raise PcsslError(f"{path} keeps {key!r} in another file. Store the array itself.")
        if array.nbytes and not array.id.get_storage_size():
            raise PcsslError(f"{path} announces {key!r}, but holds none of it. Export it again.")
    return arrays


def _cloud_from_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> PointCloud:
    """One array holds the points. Arrays of its length become fields, and others the header."""
    short = [key.rpartition("/")[2] for key in arrays]
    names = short if len(set(short)) == len(short) else list(arrays)
    rest = dict(zip(names, arrays.values(), strict=True))
    if "embeddings" in rest:
        raise PcsslError(f"{path} holds embeddings, not a cloud. Leave it out.")
    columns: dict[str, np.ndarray] = {}
    if axes := xyz_names(rest):
        count = len(rest[axes[0]])
    else:
        known = [name for usual in _POINT_KEYS for name in rest if name.lower() == usual]
        tables = known[:1] or [
            name for name, array in rest.items() if array.ndim > 1 or array.dtype.names
        ]
        if len(tables) != 1:
            raise PcsslError(
                f"{path} holds {list(arrays)}, and it is unclear which are the points. Store them "
                "under 'points'."
            )
        table = rest.pop(tables[0])
        if table.ndim == 3:
            raise PcsslError(
                f"{path} holds a stack of {len(table)} clouds, not one. Read it as a dataset: see "
                "pcssl list datasets."
            )
        if table.dtype.names:
            columns = record_columns(table.ravel())
        else:
            PointCloud.from_array(table, f"{tables[0]!r} in {path}")  # refuses a wrong shape
            columns = dict(zip("xyz", table.T, strict=False))
            columns |= {"extra": table[:, 3:]} if table.shape[1] > 3 else {}
        count = len(next(iter(columns.values())))
    faces, header = rest.pop("faces", None), {}
    for name, values in rest.items():
        if name.lower() in _TRIPLES and values.shape == (count, 3):
            columns |= zip(_TRIPLES[name.lower()], values.T, strict=True)
        elif values.shape[:1] == (count,):
            columns[name] = values
        else:
            header[name] = values
    return cloud_from_columns(columns, path, faces, header)
