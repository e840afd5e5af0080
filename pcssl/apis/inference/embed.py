"""A feature vector for each file, and the archive that holds them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from pcssl.checkpoint import Checkpoint, weights_fingerprint
from pcssl.checkpoint.versions import require_version
from pcssl.errors import PcsslError
from pcssl.io.arrays import read_npz, write_npz
from pcssl.io.faults import reading
from pcssl.models import Encoder
from pcssl.models.input_pipeline import ScenePipeline, needs_scene_model
from pcssl.runtime.collectives import on_main, world_size
from pcssl.runtime.devices import default_device
from pcssl.runtime.memory import keep_freed_memory
from pcssl.runtime.progress import logger

from ..files.inputs import Inputs, Paths, explains_memory, log_rows_written, report_bad_files
from ..files.outputs import OutputGuard
from ..files.sharing import among_ranks
from ..files.streaming import map_outputs, open_journal, open_pipeline
from .embed_points import PointEmbeddings, embed_points

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Embeddings:
    """The archive of `embed`: a row for each file.

    Args:
        source: The `encoder`'s fingerprint, the `folder` from which relative ids start, and the
            `up_axis` and `columns` of the files. Empty in an archive that pcssl did not write.
    """

    embeddings: np.ndarray  # [files, width] float32
    ids: list[str]
    source: dict[str, Any] = field(default_factory=dict)
    bad: dict[str, str] = field(default_factory=dict)  # file to problem; not stored

    def save(self, path: Path, mark: str = "") -> None:
        notes = {"format_version": FORMAT_VERSION, **self.source, "mark": mark}
        # In the comment, so that every array in the file has one row for each id.
        write_npz(path, json.dumps(notes), embeddings=self.embeddings, ids=np.array(self.ids))

    @classmethod
    def load(cls, path: str | Path) -> "Embeddings":
        arrays, _ = read_npz(Path(path), ("embeddings", "ids"))
        values, ids = (arrays.get(key, np.empty(0)) for key in ("embeddings", "ids"))
        if values.ndim != 2 or values.dtype.kind != "f" or ids.shape != values.shape[:1]:
            raise PcsslError(
                f"{path} does not hold embeddings with an id for each. Write it by pcssl embed."
            )
        with reading(Path(path), "embeddings", "Write it again."), ZipFile(path) as archive:
            source = dict(json.loads(archive.comment or "{}"))
        source.pop("mark", None)
        require_version(path, source.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
        return cls(values, ids.astype(str).tolist(), source)


def encoder_fingerprint(checkpoint: Checkpoint) -> str:
    return weights_fingerprint(checkpoint.part("backbone"))


@explains_memory
@among_ranks
def embed(
    checkpoint: str | Path,
    paths: Paths,
    out: str | Path | None = None,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    voxel_size: float | None = None,
    per_point: bool = False,
    overwrite: bool = False,
    launcher: str | None = None,
) -> Embeddings | PointEmbeddings:
    """Embed files and the files in folders, and write them to the archive `out`.

    Args:
        voxel_size: For a model of scenes: its voxel size in the units of the scans, if they differ.
        per_point: For a model of scenes: a feature for each point, and not one for each file.
        overwrite: Also replace a file that is not this command's own, unedited output.
        launcher: `pytorch` or `slurm`, if all ranks make this call and are to share the files.

    Raises:
        BadFilesError: After the good rows are written, unless `skip_bad`.
    """
    keep_freed_memory()
    stored = Checkpoint.load(checkpoint)
    encoder = Encoder(stored, str(checkpoint)).to(default_device())
    files = Inputs.find(paths).clouds
    output = (
        OutputGuard("embed", overwrite, [checkpoint, *files]).file(out, ".npz") if out else None
    )
    pipeline = open_pipeline(
        stored,
        encoder.backbone,
        checkpoint,
        up_axis=up_axis,
        columns=columns,
        voxel_size=voxel_size,
    )
    if per_point:
        if not isinstance(pipeline, ScenePipeline):
            raise needs_scene_model(checkpoint)
        if world_size() > 1:
            raise PcsslError("--per-point runs in one process. Start it without a launcher.")
        points = embed_points(encoder, pipeline, files)
        if output is not None and points.ids:
            with output.writing() as mark:
                points.save(output.path, mark)
            logger.info(f"Wrote the features of {points.offsets[-1]:,} points to {output.path}")
        report_bad_files(points, len(points.ids), points.bad, skip_bad)
        return points

    values = np.empty((len(files), encoder.width), np.float32)
    ids: list[str] = []
    bad: dict[str, str] = {}
    model = encoder.backbone.frozen_features
    journal = open_journal("embed", stored, pipeline, out) if out and len(files) > 1 else None
    for path, features in map_outputs(pipeline, model, lambda *row: row, files, bad, journal):
        values[len(ids)] = features.numpy()
        ids.append(path)
    source = {
        "encoder": encoder_fingerprint(stored),
        "folder": str(Path.cwd()),
        "up_axis": pipeline.reader.up_axis,
        "columns": pipeline.reader.columns,
    } | ({"voxel_size": voxel_size} if voxel_size else {})
    result = Embeddings(values[: len(ids)], ids, source, bad)

    def write() -> None:
        if output is not None and ids:
            with output.writing() as mark:
                result.save(output.path, mark)
            log_rows_written(len(ids), output.path)

    on_main(write)
    if journal:
        journal.delete()
    report_bad_files(result, len(ids), bad, skip_bad)
    return result
