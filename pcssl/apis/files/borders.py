"""Tiles that lend each other their borders, so that no seam shows between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pcssl.datasets.transforms.windows import usual_bounds
from pcssl.ops.points.squares import within
from pcssl.runtime import spill
from pcssl.runtime.cache import cached_arrays, file_fingerprint, fingerprint
from pcssl.structures import PointCloud

from .sharing import map_files

_STRAY = 0.1  # points this share of a tile's side beyond nearly all others do not widen its bounds


class Borders:
    """Reads each file once, and keeps the points near its bounds in the cache.

    Args:
        load: From a file to its cloud, with z up and in a frame that all files share.
        width: Of a cloud's border.
        settings: All that those two depend on.
    """

    def __init__(
        self,
        files: Sequence[str],
        load: Callable[[str], PointCloud],
        width: Callable[[PointCloud], float],
        settings: object,
    ) -> None:
        self._load, self._width, self._settings = load, width, repr(settings)
        frames = map_files(
            lambda file: (file, self._rim(file)["frame"]), files, {}, in_workers=True
        )
        self._frames = dict(frames)
        self.key = fingerprint(*map(self._key, self._frames))

    def around(self, file: str, cloud: PointCloud) -> PointCloud:
        """The cloud, followed by the others' points just outside it. Missing fields are -1."""
        center, reach, width = self._frames[file]
        files, frames = list(self._frames), np.array(list(self._frames.values()))
        is_near = (np.abs(frames[:, 0] - center) <= frames[:, 1] + reach + width).all(axis=1)
        parts = [cloud]
        for rim in (self._rim(files[n]) for n in np.flatnonzero(is_near) if files[n] != file):
            points = rim.pop("points")
            is_lent = within(points, center, reach + width) & ~within(points, center, reach)
            fields = {
                name: rim[f"field {name}"][is_lent]
                if f"field {name}" in rim
                else np.full((is_lent.sum(), *values.shape[1:]), -1).astype(values.dtype)
                for name, values in cloud.fields.items()
            }
            parts.append(PointCloud(points[is_lent], fields))
        fields = {name: spill.joined([p.fields[name] for p in parts]) for name in cloud.fields}
        return replace(cloud, points=spill.joined([p.points for p in parts]), fields=fields)

    def _key(self, file: str) -> str:
        return fingerprint("border", file_fingerprint(Path(file)), self._settings)

    def _rim(self, file: str) -> dict[str, np.ndarray]:
        return cached_arrays(self._key(file), partial(self._cut_rim, file))

    def _cut_rim(self, file: str) -> dict[str, np.ndarray]:
        cloud = self._load(file)
        (low, high), width = usual_bounds(cloud.points[:, :2]), self._width(cloud)
        is_usual = spill.by_chunks(
            lambda part: within(part, (low + high) / 2, (0.5 + _STRAY) * (high - low)), cloud.points
        )
        low, high = spill.bounds(spill.take(cloud.points, spill.rows_where(is_usual))[:, :2])
        center, reach = (low + high) / 2, (high - low) / 2
        is_inner = spill.by_chunks(lambda part: within(part, center, reach - width), cloud.points)
        rim = cloud.select(spill.rows_where(~is_inner))
        fields = {f"field {name}": values for name, values in rim.fields.items()}
        return {"frame": np.array([center, reach, [width] * 2]), "points": rim.points, **fields}
