"""Running a trained task on files, through the inferencer that the task names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.checkpoint.catalog import KNOWN_MODELS
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task, load_task
from pcssl.registry import INFERENCERS, MODELS
from pcssl.runtime.collectives import barrier, on_main
from pcssl.runtime.devices import default_device
from pcssl.runtime.memory import keep_freed_memory
from pcssl.settings import settings_of

from ..files.inputs import Inputs, Paths, explains_memory, report_bad_files
from ..files.outputs import OutputGuard
from ..files.sharing import among_ranks
from ..files.streaming import open_journal, open_pipeline
from ..inferencers import Inferencer


@dataclass(frozen=True)
class Predictions:
    """The results of `predict`. `bad` maps each file that was left out to its problem."""

    rows: list[Any]  # one for each good file, such as a `Prediction` or a `LabelledScan`
    bad: dict[str, str]


@explains_memory
@among_ranks
def predict(
    checkpoint: str | Path,
    paths: Paths,
    out: str | Path | None = None,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    voxel_size: float | None = None,
    overwrite: bool = False,
    launcher: str | None = None,
    keep_arrays: bool = True,
    **options: Any,
) -> Predictions:
    """Run the checkpoint's task on files and on the files in folders, and write `out`.

    A classifier writes a CSV. A segmentation model labels the points of scans, and `out` is then a
    cloud, or a folder for several. A detector's boxes go into one CSV or JSON file.

    Args:
        voxel_size: For a model of scenes: its voxel size in the units of the scans, if they differ
            and the scans do not state them.
        overwrite: Also replace files that are not this command's own, unedited output.
        launcher: `pytorch` or `slurm`, if all ranks make this call and are to share the files.
        keep_arrays: If false, a `LabelledScan` that was written holds no values, which for many
            scans would fill the memory.
        options: The settings of the task's inferencer: `probabilities` for classification;
            `field`, `keep`, `confidence`, `probabilities` and `neighbors` for segmentation; and
            `format`, `calibration` and `min_score` for detection. None stands for the default.

    Raises:
        BadFilesError: After the good rows are written, unless `skip_bad`.
    """
    keep_freed_memory()
    stored = Checkpoint.load(checkpoint)
    config = _inferencer_config(stored, checkpoint, options)
    inputs = Inputs.find(paths)
    task = load_task(stored, checkpoint, Task).to(default_device())
    pipeline = open_pipeline(
        stored, task, checkpoint, up_axis=up_axis, columns=columns, voxel_size=voxel_size
    )
    inferencer = INFERENCERS.build_as(
        Inferencer, config, "inferencer", task=task, checkpoint=stored, pipeline=pipeline
    )
    if out:
        guard = OutputGuard("predict", overwrite, [checkpoint, *inputs.clouds, *inputs.sheets])
        inferencer.plan_outputs(out, inputs, guard)
    if out and len(inputs.clouds) > 1:
        inferencer.journal = open_journal("predict", stored, pipeline, out, config)
    inferencer.keeps_arrays = keep_arrays
    barrier()  # no rank may write while another still checks the outputs
    bad: dict[str, str] = {}
    rows = list(inferencer.predict_files(inputs.clouds, bad))
    if rows:
        on_main(lambda: inferencer.finish(rows))
    if inferencer.journal:
        inferencer.journal.delete()
    result = Predictions(rows, bad)
    report_bad_files(result, len(rows), bad, skip_bad)
    return result


def _inferencer_config(
    checkpoint: Checkpoint, source: str | Path, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The inferencer that the stored task names, with the options that the user set."""
    checkpoint.check_config(checkpoint.model, source)
    task_name = checkpoint.model.get("type")
    name = getattr(MODELS.lookup(task_name), "inferencer", None) if task_name else None
    if name is None and f"{source}-scannet" in KNOWN_MODELS:
        raise PcsslError(f"{source} is an encoder alone. Pass {source}-scannet, with its head.")
    if name is None:
        raise PcsslError(
            f"{source} holds {f'a {task_name}' if task_name else 'an encoder alone'}, which cannot "
            "predict for files. Pass the final.pth of a recipe such as classification/folder, or "
            "use pcssl embed."
        )
    options = {key: value for key, value in options.items() if value is not None}
    known = settings_of(INFERENCERS.resolve({"type": name})).keys() - settings_of(Inferencer).keys()
    if unknown := sorted(options.keys() - known):
        offered = f"only the options {', '.join(sorted(known))}" if known else "no options"
        raise PcsslError(
            f"{source} holds a {task_name}, which takes {offered}. "
            f"Leave out --{unknown[0].replace('_', '-')}."
        )
    return {"type": name, **options}
