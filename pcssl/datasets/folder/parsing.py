"""Each file, parsed once into the cache, and what is worth knowing of it without its points."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl import __version__
from pcssl.errors import PcsslError
from pcssl.io.faults import check_file
from pcssl.runtime.cache import (
    cache_dir,
    cached_arrays,
    file_fingerprint,
    fingerprint,
    load_arrays,
    store_arrays,
)
from pcssl.runtime.progress import track
from pcssl.runtime.workers import ordered_map
from pcssl.structures import PointCloud

from ..base import points_digest
from ..objects import ObjectReader, worth_spreading
from ..transforms.preprocessing import center_and_radius
from .copies import profile

CHANNELS = ("color", "normal", "intensity", "extra")


@dataclass(frozen=True, eq=False, slots=True)
class Facts:
    key: str  # in the cache
    vertices: int
    is_mesh: bool
    dropped: int
    radius: float
    channels: dict[str, int]
    fields: list[str]  # all that the file has
    digest: str
    profile: np.ndarray


class _Job(NamedTuple):
    path: str
    key: str


def parse_files(paths: Sequence[str], reader: ObjectReader) -> list[Facts | str]:
    """For each file its facts, or the reason why it cannot be read."""
    results: dict[str, Facts | str] = {}
    jobs = []
    for path in track(paths, "looking for changed files", len(paths)):
        try:
            check_file(Path(path))
            key = fingerprint(__version__, repr(reader), file_fingerprint(Path(path)))
        except (PcsslError, OSError) as error:
            results[path] = str(error)
            continue
        if stored := load_arrays(key, "facts", "profile"):
            results[path] = _facts(key, stored)
        else:
            jobs.append(_Job(path, key))
    spread = worth_spreading([job.path for job in jobs])
    # A worker outlives its task, and with it the environment in which it started.
    parsed = ordered_map(partial(_try_to_parse, reader, cache_dir()), jobs, spread)
    for job, result in zip(jobs, track(parsed, "reading files", len(jobs)), strict=True):
        results[job.path] = result
    return [results[path] for path in paths]


def load_cloud(path: str, facts: Facts, reader: ObjectReader) -> PointCloud:
    # It may have been deleted since, or parsed on another machine.
    stored = cached_arrays(facts.key, partial(_parse, reader, path))
    return PointCloud(stored["points"], {name: stored[name] for name in CHANNELS if name in stored})


def _try_to_parse(reader: ObjectReader, cache: Path, job: _Job) -> Facts | str:
    try:
        stored = _parse(reader, job.path)
    except (PcsslError, OSError) as error:
        return str(error)
    store_arrays(job.key, stored, cache)
    return _facts(job.key, stored)


def _parse(reader: ObjectReader, path: str) -> dict[str, np.ndarray]:
    source = reader.read(path)
    kept = reader.thin(reader.as_points(source, path))
    channels = {
        name: values
        for name, values in kept.fields.items()
        if name in CHANNELS and values.dtype.kind in "biuf"
    }
    # A mesh's samples depend on the order of its faces, and an STL repeats its vertices.
    identity = np.unique(source.points, axis=0) if source.is_mesh else source.points
    facts = {
        "vertices": len(source),
        "is_mesh": source.is_mesh,
        "dropped": len(source.dropped_rows),
        "radius": center_and_radius(kept.points)[1],
        "channels": {name: values[0].size for name, values in channels.items()},
        "fields": list(source.fields),
        "digest": points_digest(identity).hex()[:16],
    }
    text = np.array(json.dumps(facts).encode())
    return {"facts": text, "profile": profile(identity), "points": kept.points, **channels}


def _facts(key: str, stored: dict[str, np.ndarray]) -> Facts:
    return Facts(key, **json.loads(stored["facts"].item()), profile=stored["profile"])
