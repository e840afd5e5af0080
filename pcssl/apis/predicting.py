"""A class for each file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pcssl.checkpoint import Checkpoint
from pcssl.io.sheets import PREDICTION_COLUMNS, as_csv
from pcssl.models.tasks import Classification, load_task
from pcssl.runtime.devices import default_device
from pcssl.runtime.files import write_text

from .inputs import Inputs, Paths, output_path
from .streaming import FileStream, finish


class Prediction(NamedTuple):
    file: str
    label: str
    score: float  # the class's softmax probability, which is not calibrated


@dataclass(frozen=True)
class Predictions:
    rows: list[Prediction]
    bad: dict[str, str]  # file to problem


def predict(
    checkpoint: str | Path,
    paths: Paths,
    out: str | Path | None = None,
    *,
    up_axis: str | None = None,
    columns: str | Sequence[str] | None = None,
    skip_bad: bool = False,
) -> Predictions:
    """Classify files and the files in folders, and write them to the CSV `out`.

    Raises:
        BadFilesError: After the good rows are written, unless `skip_bad`.
    """
    stored = Checkpoint.load(checkpoint)
    task = load_task(stored, checkpoint, Classification).to(default_device())
    inputs = Inputs.find(paths)
    target = output_path(out, ".csv", [checkpoint], inputs.clouds, inputs.sheets) if out else None
    stream = FileStream.of(stored, checkpoint, up_axis=up_axis, columns=columns)
    classes, result = class_names(stored, task), Predictions([], {})
    for path, logits in stream.run(task.logits, inputs.clouds, result.bad):
        score, place = logits.softmax(dim=0).max(dim=0)
        result.rows.append(Prediction(path, classes[place], round(float(score), 4)))
    if target is not None and result.rows:
        write_text(target, as_csv([PREDICTION_COLUMNS, *result.rows]))
    finish(result, len(result.rows), result.bad, target, skip_bad)
    return result


def class_names(checkpoint: Checkpoint, task: Classification) -> list[str]:
    """An imported classifier may know only their numbers."""
    return checkpoint.classes or [str(number) for number in range(task.num_classes)]
