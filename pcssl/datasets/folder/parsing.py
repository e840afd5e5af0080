"""Each file, parsed once into the cache."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pcssl import __version__
from pcssl.errors import PcsslError
from pcssl.io.array_folders import field_files
from pcssl.io.columns import label_field_of
from pcssl.io.faults import check_file
from pcssl.io.label_files import label_file_of, with_label_file
from pcssl.io.marks import is_prediction
from pcssl.runtime.cache import (
    cache_dir,
    cached_arrays,
    file_fingerprint,
    fingerprint,
    load_arrays,
    store_arrays,
)
from pcssl.runtime.progress import track
from pcssl.runtime.spill import allocate, value_counts
from pcssl.runtime.workers import ordered_map
from pcssl.structures import POINT_LABELS, PointCloud

from ..base import points_digest
from ..leaks import sketch_object, sketch_scan
from ..objects import CHANNELS, ObjectReader, require_shape, worth_spreading
from ..scenes.facts import Measures, SceneStats, widths
from ..scenes.scans import ScanReader
from ..transforms.preprocessing import center_and_radius
from ..transforms.strays import without_strays

_MAX_CLASSES = 256
# Several workers that each hold a larger file could exhaust the memory.
_MAX_BYTES_FOR_WORKERS = 64 << 20

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, slots=True)
class FileInfo:
    """What is known of a file without reading its points again."""

    key: str  # in the cache
    sketch: np.ndarray  # by which the leak guard recognises it
    digest: str  # of its points, in any order
    channels: dict[str, int]
    vertices: int
    is_mesh: bool = False
    dropped: int = 0  # rows that are not finite
    radius: float = 0.0
    fields: Sequence[str] = ()  # all that the file has
    # Of a scan:
    stats: SceneStats | None = None
    label_field: str | None = None
    codes: Sequence[int] = ()  # the labels that its points have
    is_prediction: bool = False


@dataclass(frozen=True)
class Parser:
    """Reads one kind of file, for the index and for training."""

    reader: Any
    # A scan can be cut into strips, and can overlap another in part. An object cannot.
    reads_scans: ClassVar[bool] = False

    def key(self, path: Path) -> str:
        """For the cache. It changes with any of the files from which the cloud is read."""
        return fingerprint(__version__, repr(self), *map(file_fingerprint, self.files(path)))

    def check(self, path: Path) -> None:
        for file in self.files(path):
            check_file(file)

    def files(self, path: Path) -> list[Path]:
        return [path, *field_files(path).values()]

    def parse(self, path: Path) -> Arrays:
        """What to cache: `sketch`, the other fields of `FileInfo` as JSON in `info`, and more."""
        raise NotImplementedError

    def cloud(self, path: Path, info: FileInfo) -> PointCloud:
        """The cloud to train on, with z up."""
        raise NotImplementedError

    def sketched_points(self, path: Path, info: FileInfo) -> np.ndarray:
        return self.cloud(path, info).points


@dataclass(frozen=True)
class ObjectParser(Parser):
    """Keeps each object's points in the cache."""

    reader: ObjectReader

    def parse(self, path: Path) -> Arrays:
        source = self.reader.read(path)
        whole = self.reader.as_points(source, path)
        kept = self.reader.thin(whole)
        if self.reader.removes_strays:  # a run that began with such a file must still resume
            require_shape(kept, path)
        channels = {
            name: values
            for name, values in kept.fields.items()
            if name in CHANNELS and values.dtype.kind in "biuf"
        }
        stored_points = distinct_vertices(source)
        return _with_info(
            source,
            sketch_object(stored_points if source.is_mesh else whole.points),
            digest=points_digest(stored_points).hex()[:16],
            channels={name: values[0].size for name, values in channels.items()},
            radius=center_and_radius(without_strays(kept).points)[1],
        ) | {"points": kept.points, **channels}

    def cloud(self, path: Path, info: FileInfo) -> PointCloud:
        # The cache may have been deleted since, or filled on another machine.
        stored = cached_arrays(info.key, partial(self.parse, path))
        channels = {name: stored[name] for name in CHANNELS if name in stored}
        return PointCloud(stored["points"], channels)

    def sketched_points(self, path: Path, info: FileInfo) -> np.ndarray:
        if info.is_mesh:
            return distinct_vertices(self.reader.read(path))
        if info.vertices > (self.reader.kept_points or info.vertices):  # the cache has only some
            return self.reader.as_points(self.reader.read(path), path).points
        return self.cloud(path, info).points


def distinct_vertices(source: PointCloud) -> np.ndarray:
    """A mesh is known by its distinct vertices: its samples depend on the order of its faces."""
    return np.unique(source.points, axis=0) if source.is_mesh else source.points


@dataclass(frozen=True)
class ScanParser(Parser):
    """Keeps only a summary in the cache. A scan's points are cached later, as pieces."""

    reader: ScanReader
    reads_scans = True

    def label_file(self, path: Path) -> Path | None:
        """The file beside the scan that holds its labels, unless another field is to be used."""
        is_wanted = label_field_of([POINT_LABELS], self.reader.label_field) is not None
        return label_file_of(path) if self.reader.reads_labels and is_wanted else None

    def files(self, path: Path) -> list[Path]:
        labels = self.label_file(path)
        return super().files(path) + ([labels] if labels else [])

    def source(self, path: Path) -> PointCloud:
        """The cloud as it is stored, with the fields of its `label_file`."""
        cloud, labels = self.reader.source(path), self.label_file(path)
        return cloud if labels is None else with_label_file(cloud, path, labels)

    def labelled(self, source: PointCloud, path: Path) -> tuple[PointCloud, str | None]:
        reader = self.reader
        if reader.unlabelled is None and self.label_file(path):
            reader = replace(reader, unlabelled=[0])
        return reader.labelled(source, path)

    def parse(self, path: Path) -> Arrays:
        source = self.source(path)
        cloud, field = self.labelled(source, path)
        if predicted := field is not None and not self.label_file(path) and is_prediction(path):
            cloud = _without_labels(cloud)
        codes = [] if field is None else value_counts(cloud.fields[POINT_LABELS])[0].tolist()
        if len(codes) > _MAX_CLASSES and (labels := self.label_file(path)):
            raise PcsslError(
                f"{labels} has {len(codes):,} different labels, and the limit is {_MAX_CLASSES} "
                "classes. Store each point's class there, and not its object."
            )
        if len(codes) > _MAX_CLASSES:
            raise PcsslError(
                f"The field {field!r} of {path} has {len(codes):,} different values, and the "
                f"limit is {_MAX_CLASSES} classes. Name the field that holds the classes by "
                "--cfg-options dataset.label_field=NAME."
            )
        stats = SceneStats.of(cloud)
        return _with_info(
            source,
            sketch_scan(cloud.points),
            digest=stats.digest,
            channels=widths(cloud),
            radius=center_and_radius(cloud.points)[1],
            stats=stats,
            label_field=field,
            codes=[code for code in codes if code >= 0],
            is_prediction=predicted,
        )

    def cloud(self, path: Path, info: FileInfo) -> PointCloud:
        cloud = self.labelled(self.source(path), path)[0]
        return _without_labels(cloud) if info.is_prediction else cloud


def _without_labels(cloud: PointCloud) -> PointCloud:
    (labels := allocate(len(cloud), np.int32)).fill(-1)
    return cloud.with_fields(**{POINT_LABELS: labels})


def parse_files(paths: Sequence[Path], parser: Parser) -> list[FileInfo | str]:
    """For each file, what is known of it, or the reason why it cannot be read."""
    results: dict[Path, FileInfo | str] = {}
    jobs = []
    for path in track(paths, "looking for changed files", len(paths)):
        try:
            parser.check(path)
            key = parser.key(path)
        except (PcsslError, OSError) as error:
            results[path] = str(error)
            continue
        if stored := load_arrays(key, "info", "sketch"):
            results[path] = _info(key, stored)
        else:
            jobs.append((path, key))
    names = [str(path) for path, _ in jobs]
    spread = worth_spreading(names) and max(map(os.path.getsize, names)) < _MAX_BYTES_FOR_WORKERS
    # Workers are reused, and may have been started with another cache in their environment.
    parsed = ordered_map(partial(_try_to_parse, parser, cache_dir()), jobs, spread)
    for (path, _), result in zip(jobs, track(parsed, "reading files", len(jobs)), strict=True):
        results[path] = result
    return [results[path] for path in paths]


def _try_to_parse(parser: Parser, cache: Path, job: tuple[Path, str]) -> FileInfo | str:
    path, key = job
    try:
        stored = parser.parse(path)
    except (PcsslError, OSError) as error:
        return str(error)
    store_arrays(key, stored, cache)
    return _info(key, stored)


def _with_info(source: PointCloud, sketch: np.ndarray, **info: Any) -> Arrays:
    info.update(vertices=len(source), is_mesh=source.is_mesh)
    info.update(dropped=len(source.dropped_rows), fields=list(source.fields))
    return {"sketch": sketch, "info": np.array(json.dumps(info).encode())}


def _info(key: str, stored: Arrays) -> FileInfo:
    info = json.loads(stored["info"].item())
    if "stats" in info:
        *stats, measures = info["stats"]
        info["stats"] = SceneStats._make([*stats, Measures(*measures)])
    return FileInfo(key, stored["sketch"], **info)
