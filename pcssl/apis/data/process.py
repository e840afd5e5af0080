"""Cleaning and resampling files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl import io
from pcssl.datasets.objects import check_coordinates
from pcssl.datasets.scenes.facts import Measures
from pcssl.datasets.transforms import CloudTransform, Downsample, RemoveOutliers, VoxelDownsample
from pcssl.datasets.transforms.frames import check_up_axis, cloud_from_z_up, cloud_to_z_up
from pcssl.errors import PcsslError, require_positive, some
from pcssl.io.editing import Edit, OtherRows
from pcssl.io.rewriting import rewrite
from pcssl.registry import TRANSFORMS
from pcssl.runtime import spill
from pcssl.runtime.cache import file_fingerprint
from pcssl.runtime.collectives import barrier, on_main
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from ..files.borders import Borders
from ..files.inputs import Inputs, explains_memory, report_bad_files
from ..files.journal import Journal
from ..files.outputs import Output, OutputGuard
from ..files.sharing import Resuming, among_ranks, map_files, require_room

_MOST_DRAWN = 6
_BORDER = 40  # in spacings of the points
_DISK_PER_POINT = 260  # bytes of temporary files
# A coarse mesh is sampled at so many points for each one kept, up to a maximum.
_OVERSAMPLING, _MAX_SAMPLES = 20, 5_000_000
# This field carries each point's row in the file through all steps.
_FILE_ROW = "file_row"


class ProcessedFile(NamedTuple):
    """One input file, its output, and the numbers of points before and after."""

    file: str
    written: Path
    before: int
    after: int


@dataclass(frozen=True)
class Processed:
    """The result of `process`: the files written, and in `bad` each other file's error."""

    rows: list[ProcessedFile]
    bad: dict[str, str]


@explains_memory
@among_ranks
def process(
    source: str | Path,
    out: str | Path,
    *,
    remove_outliers: bool | float = False,
    denoise: bool | str = False,
    noise: float | None = None,
    low_pass: bool | float = False,
    upsample: float | None = None,
    checkpoint: str | Path | None = None,
    normals: bool | int = False,
    orient: bool = True,
    high_pass: bool | float = False,
    downsample: int | None = None,
    sampling: str | None = None,
    voxel_size: float | None = None,
    neighbors: bool = False,
    picture: str | Path | None = None,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    launcher: str | None = None,
) -> Processed:
    """Pass a file, or a folder's files, through the chosen steps in this order, and write `out`.

    Args:
        remove_outliers, denoise, low_pass, normals, high_pass: True turns that step on with its
            defaults. A value also sets its ratio, method, cutoff, k or cutoff, respectively.
        noise: The standard deviation of the noise for `denoise`, in the files' units.
        upsample, checkpoint: The upsampling ratio, and the checkpoint of a PU-Net.
        orient: If false, each normal only faces up, which is faster.
        downsample, sampling: The number of points to keep, and the sampling method.
        voxel_size: Keep one point in each cube of this side, in the files' units.
        neighbors: The files are tiles in one frame, and each also sees the borders of the others.
        picture: The path of a PNG that shows the first files before and after.
        overwrite: Also replace files that are not this command's own, unedited output.
        launcher: `pytorch` or `slurm`, if all ranks make this call and are to share the files.

    Raises:
        BadFilesError: After the good files are written, unless `skip_bad`.
    """
    for name, value, step, is_on in (
        ("noise", noise, "denoise", denoise),
        ("checkpoint", checkpoint, "upsample", upsample is not None),
        ("no-orient", None if orient else True, "normals", normals),
        ("sampling", sampling, "downsample", downsample is not None),
    ):
        if value is not None and not is_on:
            raise PcsslError(f"--{name} has no effect without --{step}. Add that, or leave it out.")
    if downsample is not None:
        require_positive(downsample=downsample)
    if upsample is not None and checkpoint is None:
        raise PcsslError(
            "--upsample needs the --checkpoint of a PU-Net. Make one: pcssl train pu_net/upsampler"
        )
    steps = [
        *_step("RemoveOutliers", ratio=remove_outliers),
        *_step("Denoise", method=denoise, noise=noise),
        *_step("LowPass", cutoff=low_pass),
        *_step("Upsample", ratio=upsample, checkpoint=checkpoint),
        *_step("EstimateNormals", k=normals, orient=orient),
        *_step("HighPass", cutoff=high_pass),
        *_step("VoxelDownsample", size=voxel_size),
        *_step("Downsample", count=downsample, method=sampling),
    ]
    if not steps:
        raise PcsslError("Choose at least one step, such as --denoise. See pcssl process --help.")
    check_up_axis(up_axis or "z")
    inputs, models = Inputs.find(source), [checkpoint] if checkpoint else []
    guard = OutputGuard("process", overwrite, [*inputs.clouds, *inputs.sheets, *models])
    files, outputs = inputs.clouds, guard.clouds(inputs, out)
    if inputs.sheets:
        logger.warning(f"Warning: lists of labels are not copied: {some(inputs.sheets)}.")
    drawn = guard.file(picture, ".png") if picture else None

    require_room(files, _DISK_PER_POINT)

    def load(file: str) -> PointCloud:
        cloud = io.read(file, columns, if_unnamed=True)
        check_coordinates(cloud, file)
        # GLB's own y up is not restored, since no written format has it.
        return cloud if up_axis else cloud_to_z_up(cloud, cloud.header.get("up_axis", "z"))

    def upright(cloud: PointCloud) -> PointCloud:
        """The steps need no field but the normals, whose signs they keep."""
        fields = {name: values for name, values in cloud.fields.items() if name == "normal"}
        return cloud_to_z_up(replace(cloud, fields=fields), up_axis or "z")

    borders = None
    if neighbors:
        borders = Borders(files, lambda file: upright(load(file)), _border, (up_axis, columns))
    shown = files[:_MOST_DRAWN] if drawn else []

    def process_file(file: str) -> tuple[ProcessedFile, Any]:
        cloud, output = load(file), outputs[file]
        before = upright(cloud).with_fields(**{_FILE_ROW: cloud.file_rows})
        after, other_rows = _apply(
            steps, before, partial(borders.around, file) if borders else None
        )
        moved = _distance_moved(before, after)
        written = cloud_from_z_up(after, up_axis or "z")
        edit = Edit(
            rows=written.fields[_FILE_ROW],
            other_rows=other_rows,
            points=written.points if moved else None,
            fields={name: written.fields[name] for step in steps for name in step.adds},
        )
        with output.writing() as mark:
            rewrite(Path(file), output.path, edit, cloud.header.get("columns"), mark, cloud)
        logger.info(f"Wrote {output.path}: {_describe(before, after, moved)}")
        if denoise and not moved:
            logger.info("No noise could be told from its shape. If it has some, give --noise.")
        change = _change(file, before, after, list(edit.fields)) if file in shown else None
        return ProcessedFile(file, output.path, len(before), len(after)), change

    def record(result: tuple[ProcessedFile, Any]) -> list[Any]:
        return [outputs[result[0].file].state(), *result[0][2:]]

    def restore(file: str, record: list[Any]) -> tuple[ProcessedFile, Any] | None:
        is_kept = record[0] == outputs[file].state() and file not in shown
        return (ProcessedFile(file, outputs[file].path, *record[1:]), None) if is_kept else None

    models_now = [file_fingerprint(Path(model)) for model in models if os.path.isfile(model)]
    settings = steps, models_now, up_axis, columns, borders and borders.key
    journal, bad = Journal("process", os.path.abspath(out), settings), dict[str, str]()
    resuming = Resuming(journal, record, restore) if len(files) > 1 else None
    barrier()  # no rank may write while another still checks the outputs
    results = list(map_files(process_file, files, bad, in_workers=True, resuming=resuming))
    if drawn and (changes := [change for _, change in results if change]):
        on_main(partial(_draw, drawn, changes))
    journal.delete()
    result = Processed([row for row, _ in results], bad)
    report_bad_files(result, len(result.rows), bad, skip_bad)
    return result


def _change(file: str, before: PointCloud, after: PointCloud, added: list[str]) -> Any:
    from pcssl.visualization.changes import Change

    return Change.of(Path(file).name, before, after, *added[-1:])


def _draw(output: Output, changes: Sequence[Any]) -> None:
    from pcssl.visualization.changes import changes_figure
    from pcssl.visualization.figures import plain_text, write_png

    with plain_text(), output.writing():
        write_png(output.path, changes_figure(changes))


def _border(cloud: PointCloud) -> float:
    return _BORDER * Measures.of(cloud.points).wide_spacing


def _step(name: str, **settings: Any) -> list[CloudTransform]:
    """Build a transform, unless its first setting is off. True and None select its defaults."""
    if (first := next(iter(settings.values()))) is None or first is False:
        return []
    overrides = {k: v for k, v in settings.items() if v is not None and v is not True}
    step = TRANSFORMS.build({"type": name, **overrides})
    step.check()
    return [step]


def _apply(
    steps: Sequence[CloudTransform],
    cloud: PointCloud,
    with_borders: Callable[[PointCloud], PointCloud] | None,
) -> tuple[PointCloud, OtherRows]:
    """The result in the file's order, and what becomes of the file's rows that are not in it."""
    last, rng = steps[-1], np.random.default_rng(0)
    result = _sample_coarse_mesh(cloud, last.count) if isinstance(last, Downsample) else cloud
    is_resampled = result is not cloud
    result = with_borders(result) if with_borders and not cloud.is_mesh else result
    for step in steps:
        if isinstance(step, Downsample | VoxelDownsample):
            result = _own_points(result)
        if isinstance(step, Downsample) and len(result) <= step.count:  # it would repeat some
            continue
        count, result = len(result), step(result, rng)
        is_resampled |= len(result) != count and not isinstance(step, RemoveOutliers)
    result = _own_points(result)
    rows = result.fields[_FILE_ROW]
    if (rows[1:] < rows[:-1]).any():
        result = result.select(np.argsort(rows, kind="stable"))
    if is_resampled:
        return result, "resample"
    removing = RemoveOutliers | Downsample | VoxelDownsample
    return result, "remove" if any(isinstance(step, removing) for step in steps) else "keep"


def _own_points(cloud: PointCloud) -> PointCloud:
    is_own = cloud.fields[_FILE_ROW] >= 0
    return cloud if is_own.all() else cloud.select(spill.rows_where(is_own))


def _sample_coarse_mesh(cloud: PointCloud, count: int) -> PointCloud:
    """Sample a mesh's surface if its faces are wider than the spacing of `count` points.

    Unlike `SampleSurface`, a sample keeps the fields of its nearest vertex, and so its file row.
    """
    if cloud.faces is None or not cloud.is_mesh:
        return cloud
    from trimesh import Trimesh

    mesh = Trimesh(cloud.points, cloud.faces, process=False)
    sides = np.linalg.norm(mesh.triangles - np.roll(mesh.triangles, 1, axis=1), axis=2).max(axis=1)
    if not mesh.area or np.average(sides, weights=mesh.area_faces) < 2 * (mesh.area / count) ** 0.5:
        return cloud
    points, faces = mesh.sample(min(_OVERSAMPLING * count, _MAX_SAMPLES), return_index=True, seed=0)
    corners = np.linalg.norm(mesh.triangles[faces] - points[:, None], axis=2).argmin(axis=1)
    return replace(cloud.select(cloud.faces[faces, corners]), points=np.asarray(points))


def _distance_moved(before: PointCloud, after: PointCloud) -> float:
    """The root mean square of the resulting points' distances from their places in the file."""
    total = 0.0
    for part in spill.chunks(len(after)) if after.points is not before.points else ():
        rows = after.fields[_FILE_ROW][part]
        moves = before.points.take(rows - before.dropped_rows.searchsorted(rows), axis=0)
        moves -= after.points[part]
        total += np.einsum("ij,ij->", moves, moves)
    return (total / max(1, len(after))) ** 0.5


def _describe(before: PointCloud, after: PointCloud, moved: float) -> str:
    change = f"from {len(before):,}"
    if len(after) == len(before):
        change = f"moved by {moved:.3g} (RMS)" if moved else "not moved"
    summary = f"{len(after):,} points, {change}"
    if len(before.dropped_rows):
        summary += f"; {len(before.dropped_rows):,} more rows are not finite"
    return summary
