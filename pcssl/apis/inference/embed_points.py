"""A feature for each point of a scan."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from pcssl.io.arrays import write_npz
from pcssl.models import Encoder
from pcssl.models.input_pipeline import ScenePipeline
from pcssl.models.tiling import outputs_of_tiles
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import track

from ..files.inputs import naming
from ..files.sharing import Failure, attempt

_ROWS_AT_ONCE = 1 << 14  # a dense scan has many points to a voxel, and features may be wide


@dataclass(frozen=True, eq=False)
class PointEmbeddings:
    """File `i` has the rows from `offsets[i]` to `offsets[i + 1]`. Dropped points are NaN."""

    embeddings: np.ndarray  # [points, width] float32, mapped from a temporary file
    ids: list[str]
    offsets: np.ndarray
    bad: dict[str, str]

    def save(self, path: Path, mark: str = "") -> None:
        arrays = {"embeddings": self.embeddings, "ids": np.array(self.ids), "offsets": self.offsets}
        write_npz(path, json.dumps({"mark": mark}), **arrays)


def embed_points(
    encoder: Encoder, pipeline: ScenePipeline, files: Sequence[str]
) -> PointEmbeddings:
    """The features go into a temporary file, since they may not fit in memory."""
    width, ids, offsets, bad = encoder.backbone.level_widths[0], [], [0], dict[str, str]()
    with TemporaryFile() as file:
        values = np.empty((0, width), np.float32)
        for path in track(files, "files", len(files)):
            if isinstance(cloud := attempt(pipeline.load, path), Failure):
                bad[path] = naming(path, cloud)
                continue
            end = offsets[-1] + len(cloud) + len(cloud.dropped_rows)
            values = np.memmap(file, np.float32, "r+", shape=(end, width))
            values[offsets[-1] + cloud.dropped_rows] = np.nan
            rows, own = cloud.file_rows, values[offsets[-1] :]
            window, device = pipeline.window, default_device()
            for tile, features in outputs_of_tiles(encoder.point_features, cloud, window, device):
                for start in range(0, len(tile.rows), _ROWS_AT_ONCE):
                    part = slice(start, start + _ROWS_AT_ONCE)
                    own[rows[tile.rows[part]]] = features[tile.places[part]]
            ids.append(path)
            offsets.append(end)
    return PointEmbeddings(values, ids, np.array(offsets), bad)
