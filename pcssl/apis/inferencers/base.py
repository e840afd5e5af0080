"""The contract between a task and `pcssl predict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from pcssl.checkpoint import Checkpoint
from pcssl.io.tables import as_csv
from pcssl.models.input_pipeline import InputPipeline, ScenePipeline, needs_scene_model
from pcssl.runtime.files import write_text
from pcssl.structures import PointBatch, PointCloud

from ..files.inputs import Inputs, log_rows_written
from ..files.journal import Journal
from ..files.outputs import Output, OutputGuard
from ..files.sharing import map_files
from ..files.streaming import map_outputs, run_alone


class Inferencer:
    """Turns each file into one result, and writes the results.

    The other parameters of a subclass's constructor are its options, which `predict` passes on.

    Args:
        task: The stored task, in eval mode and on the device.
        checkpoint: The checkpoint that holds it.
        pipeline: Loads files for it.
    """

    # `predict` sets these. The journal, if there is one, is for results that it need not redo.
    journal: Journal | None = None
    keeps_arrays = True

    def __init__(self, task: Any, checkpoint: Checkpoint, pipeline: InputPipeline) -> None:
        self.task, self.checkpoint, self.pipeline = task, checkpoint, pipeline

    def plan_outputs(self, out: str | Path, inputs: Inputs, guard: OutputGuard) -> None:
        """Ask `guard` for every file to write. Runs first, unless the caller names no `out`."""
        raise NotImplementedError

    def predict_file(self, file: str, cloud: PointCloud) -> Any:
        """One file's result. A `PcsslError` marks the file as bad, and the others go on."""
        raise NotImplementedError

    def predict_files(self, files: Sequence[str], bad: dict[str, str]) -> Iterator[Any]:
        """The good files' results in order. The others' problems go into `bad`."""
        return map_files(self._load_and_predict, files, bad)

    def _load_and_predict(self, file: str) -> Any:
        return self.predict_file(file, self.pipeline.load(file))

    def finish(self, results: Sequence[Any]) -> None:
        """Write what concerns all files. Runs last, if there is any result."""


class TableInferencer(Inferencer):
    """Writes a CSV with one row for each file. A subclass writes `make_row`."""

    table: Output | None = None

    def make_row(self, file: str, output: Tensor) -> NamedTuple:
        """From the file's row of `task.predict`. The tuple's field names head the columns."""
        raise NotImplementedError

    def model(self, view: PointBatch) -> Tensor:
        """The rows that `make_row` gets."""
        return self.task.predict(view)

    def as_table(self, results: Sequence[Any]) -> list[Sequence[Any]]:
        """The CSV's header and rows."""
        return [results[0]._fields, *results]

    def plan_outputs(self, out: str | Path, inputs: Inputs, guard: OutputGuard) -> None:
        self.table = guard.file(out, ".csv")

    def predict_file(self, file: str, cloud: PointCloud) -> NamedTuple:
        return self.make_row(file, run_alone(self.pipeline, self.model, file, cloud))

    def predict_files(self, files: Sequence[str], bad: dict[str, str]) -> Iterator[Any]:
        if type(self).predict_file is not TableInferencer.predict_file:
            return super().predict_files(files, bad)
        return map_outputs(self.pipeline, self.model, self.make_row, files, bad, self.journal)

    def finish(self, results: Sequence[Any]) -> None:
        if self.table is not None:
            with self.table.writing():
                write_text(self.table.path, as_csv(self.as_table(results)))
            log_rows_written(len(results), self.table.path)


class SceneInferencer(Inferencer):
    """For a task that tiles whole scenes itself, with `self.pipeline.window`."""

    pipeline: ScenePipeline

    def __init__(self, **inherited: Any) -> None:
        super().__init__(**inherited)
        if not isinstance(self.pipeline, ScenePipeline):
            raise needs_scene_model("The checkpoint")
