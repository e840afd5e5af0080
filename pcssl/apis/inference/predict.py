"""A class for each file or for each point of a scan, or a scan's boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms import Preprocessing
from pcssl.errors import PcsslError
from pcssl.io.label_csv import PREDICTION_COLUMNS
from pcssl.io.tables import as_csv
from pcssl.models.tasks import Classification, Detection, load_task
from pcssl.registry import MODELS
from pcssl.runtime.devices import default_device
from pcssl.runtime.files import write_text

from ..files.inputs import Inputs, Paths, explains_memory, finish
from ..files.outputs import OutputGuard
from ..inferencers.detection import BoxOptions, detect_scans
from ..inferencers.objects import FileStream
from ..inferencers.scenes import ScanStream
from ..inferencers.segmentation import label_scans


class Prediction(NamedTuple):
    """A file's class, and its softmax probability, which is not calibrated."""

    file: str
    label: str
    score: float


@dataclass(frozen=True)
class Predictions:
    """What `predict` found, and in `bad` the problem of each other file."""

    rows: list[Any]  # each a `Prediction`, a `LabelledScan` or a `DetectedScan`
    bad: dict[str, str]


@explains_memory
def predict(
    checkpoint: str | Path,
    paths: Paths,
    out: str | Path | None = None,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
    voxel_size: float | None = None,
    field: str | None = None,
    format: str | None = None,
    calibration: str | Path | None = None,
    min_score: float | None = None,
    overwrite: bool = False,
) -> Predictions:
    """Classify files and the files in folders, and write them to the CSV `out`.

    A model for scenes labels their points, and `out` is then a cloud, or a folder for several.
    A detector's boxes go into one CSV or JSON file.

    Args:
        voxel_size: The model's voxel size in the units of the scans, if they are others.
        field: For a scan's labels. By default the one from which they were learned.
        format: Of boxes, by default that of `out`. With `kitti`, that is a folder of results.
        calibration: For `kitti`: a file, or a folder. By default `calib` beside the scans' folder.
        min_score: Leave out the boxes below it.
        overwrite: Also replace files that are not this command's own, unedited output.

    Raises:
        BadFilesError: After the good rows are written, unless `skip_bad`.
    """
    stored = Checkpoint.load(checkpoint)
    options = BoxOptions(format, calibration, min_score)
    detects = "type" in stored.model and issubclass(
        MODELS.own(stored.model["type"]) or object, Detection
    )
    if field if detects else options != BoxOptions():
        idle = "--field" if detects else "--format, --calibration and --min-score"
        raise PcsslError(
            f"{checkpoint} holds {'a' if detects else 'no'} detector. Leave out {idle}."
        )
    inputs = Inputs.find(paths)
    guard = OutputGuard("predict", overwrite, [checkpoint, *inputs.clouds, *inputs.sheets])
    if Preprocessing(stored.preprocessing).window or voxel_size is not None or field:
        scans = ScanStream.of(stored, checkpoint, voxel_size, up_axis=up_axis, columns=columns)
        bad: dict[str, str] = {}
        given = stored, checkpoint, scans, inputs, out, guard
        found = detect_scans(*given, options, bad) if detects else label_scans(*given, field, bad)
        finish(result := Predictions(found, bad), len(found), bad, None, skip_bad)
        return result
    task = load_task(stored, checkpoint, Classification).to(default_device())
    output = guard.file(out, ".csv") if out else None
    stream = FileStream.of(stored, checkpoint, up_axis=up_axis, columns=columns)
    classes, rows = class_names(stored, task), list[Prediction]()
    result = Predictions(rows, {})
    for path, logits in stream.run(task.logits, inputs.clouds, result.bad):
        score, place = logits.softmax(dim=0).max(dim=0)
        rows.append(Prediction(path, classes[place], round(float(score), 4)))
    if output is not None and rows:
        with output.writing():
            write_text(output.path, as_csv([PREDICTION_COLUMNS, *rows]))
    finish(result, len(result.rows), result.bad, output.path if output else None, skip_bad)
    return result


def class_names(checkpoint: Checkpoint, task: Classification) -> list[str]:
    """An imported classifier may know only their numbers."""
    return checkpoint.classes or [str(number) for number in range(task.num_classes)]
