"""Cleaning and resampling files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl import io
from pcssl.datasets.objects import check_coordinates
from pcssl.datasets.transforms import CloudTransform, Downsample, RemoveOutliers
from pcssl.datasets.transforms.frames import check_up_axis, cloud_from_z_up, cloud_to_z_up
from pcssl.errors import PcsslError, require_positive, some
from pcssl.io.editing import Edit, OtherRows
from pcssl.io.rewriting import rewrite
from pcssl.registry import TRANSFORMS
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud
from pcssl.visualization.changes import Change, changes_figure
from pcssl.visualization.figures import plain_text, write_png

from ..files.inputs import Inputs, explains_memory, map_files, report_bad_files
from ..files.outputs import Output, OutputGuard

_MOST_DRAWN = 6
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
    high_pass: bool | float = False,
    downsample: int | None = None,
    sampling: str | None = None,
    picture: str | Path | None = None,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> Processed:
    """Pass a file, or a folder's files, through the chosen steps in this order, and write `out`.

    Args:
        remove_outliers, denoise, low_pass, normals, high_pass: True turns that step on with its
            defaults. A value also sets its ratio, method, cutoff, k or cutoff, respectively.
        noise: The standard deviation of the noise for `denoise`, in the files' units.
        upsample, checkpoint: The upsampling ratio, and the checkpoint of a PU-Net.
        downsample, sampling: The number of points to keep, and the sampling method.
        picture: The path of a PNG that shows the first files before and after.
        overwrite: Also replace files that are not this command's own, unedited output.

    Raises:
        BadFilesError: After the good files are written, unless `skip_bad`.
    """
    for name, value, step, is_on in (
        ("noise", noise, "denoise", denoise),
        ("checkpoint", checkpoint, "upsample", upsample is not None),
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
        *_step("EstimateNormals", k=normals),
        *_step("HighPass", cutoff=high_pass),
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

    changes: list[Change] = []

    def load(file: str) -> PointCloud:
        cloud = io.read(file, columns, if_unnamed=True)
        check_coordinates(cloud, file)
        return cloud

    def process_file(file: str, cloud: PointCloud) -> ProcessedFile:
        before, after = _process_cloud(cloud, steps, up_axis, outputs[file])
        logger.info(f"Wrote {outputs[file].path}: {_describe(before, after)}")
        if denoise and not _moves(before, after).any():
            logger.info("No noise could be told from its shape. If it has some, give --noise.")
        if drawn and len(changes) < _MOST_DRAWN:
            added = [name for step in steps for name in step.adds]
            changes.append(Change.of(Path(file).name, before, after, *added[-1:]))
        return ProcessedFile(file, outputs[file].path, len(before), len(after))

    bad: dict[str, str] = {}
    result = Processed(list(map_files(load, process_file, files, bad)), bad)
    if drawn and changes:
        with plain_text(), drawn.writing():
            write_png(drawn.path, changes_figure(changes))
    report_bad_files(result, len(result.rows), bad, skip_bad)
    return result


def _step(name: str, **settings: Any) -> list[CloudTransform]:
    """Build a transform, unless its first setting is off. True and None select its defaults."""
    if (first := next(iter(settings.values()))) is None or first is False:
        return []
    overrides = {k: v for k, v in settings.items() if v is not None and v is not True}
    step = TRANSFORMS.build({"type": name, **overrides})
    step.check()
    return [step]


def _process_cloud(
    cloud: PointCloud, steps: Sequence[CloudTransform], up_axis: str | None, output: Output
) -> tuple[PointCloud, PointCloud]:
    """Run the steps and write what they changed. Returns the points before and after, z up."""
    if up_axis is None:  # GLB's own y up is not restored, since no written format has it
        cloud = cloud_to_z_up(cloud, cloud.header.get("up_axis", "z"))
    # The steps need no field but the normals, whose signs they keep.
    fields = {name: values for name, values in cloud.fields.items() if name == "normal"}
    before = replace(cloud, fields={**fields, _FILE_ROW: cloud.file_rows})
    before = cloud_to_z_up(before, up_axis or "z")
    after, other_rows = _apply(steps, before)
    after = after.select(np.argsort(after.fields[_FILE_ROW], kind="stable"))
    written = cloud_from_z_up(after, up_axis or "z")
    edit = Edit(
        rows=written.fields[_FILE_ROW],
        other_rows=other_rows,
        points=written.points if _moves(before, after).any() else None,
        fields={name: written.fields[name] for step in steps for name in step.adds},
    )
    assert output.source is not None
    with output.writing() as mark:
        rewrite(output.source, output.path, edit, cloud.header.get("columns"), mark, cloud)
    return before, after


def _apply(steps: Sequence[CloudTransform], cloud: PointCloud) -> tuple[PointCloud, OtherRows]:
    """The result, and what becomes of the file's rows that are not in it."""
    last, rng = steps[-1], np.random.default_rng(0)
    result = _sample_coarse_mesh(cloud, last.count) if isinstance(last, Downsample) else cloud
    is_resampled = result is not cloud
    for step in steps:
        if isinstance(step, Downsample) and len(result) <= step.count:  # it would repeat some
            continue
        count, result = len(result), step(result, rng)
        is_resampled |= len(result) != count and not isinstance(step, RemoveOutliers)
    if is_resampled:
        return result, "resample"
    removes_rows = any(isinstance(step, RemoveOutliers | Downsample) for step in steps)
    return result, "remove" if removes_rows else "keep"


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


def _moves(before: PointCloud, after: PointCloud) -> np.ndarray:
    """`[N, 3]`: the displacement of each resulting point from its position in the file."""
    rows = before.fields[_FILE_ROW].searchsorted(after.fields[_FILE_ROW])
    return after.points - before.points[rows]


def _describe(before: PointCloud, after: PointCloud) -> str:
    change = f"from {len(before):,}"
    if len(after) == len(before):
        moved = np.sqrt((_moves(before, after) ** 2).sum(axis=1).mean())
        change = f"moved by {moved:.3g} (RMS)" if moved else "not moved"
    summary = f"{len(after):,} points, {change}"
    if len(before.dropped_rows):
        summary += f"; {len(before.dropped_rows):,} more rows are not finite"
    return summary
