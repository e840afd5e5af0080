"""A class for each point of a scan."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl.io.columns import label_field_of
from pcssl.io.editing import Edit
from pcssl.io.rewriting import rewrite
from pcssl.registry import INFERENCERS
from pcssl.runtime.progress import logger
from pcssl.structures import INSTANCES, PointCloud

from ..files.inputs import Inputs
from ..files.outputs import Output, OutputGuard
from .base import SceneInferencer


class LabelledScan(NamedTuple):
    """The predictions for one scan, with a row for each point that `pcssl.io.read` gives."""

    file: str
    labels: np.ndarray  # in the codes of the training data
    instances: np.ndarray | None  # from 0; -1 is none
    written: Path | None


@INFERENCERS.register_module()
class SegmentationInferencer(SceneInferencer):
    """Writes a copy of each scan with predicted labels, and instances if the task finds them.

    Args:
        field: The field to write the labels to. The default is the one that training read.
    """

    def __init__(self, field: str | None = None, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.field = field or self.pipeline.reader.label_field
        codes = np.array(self.checkpoint.data_info.codes)
        self.codes = codes.astype(np.min_scalar_type(codes.max()))
        self.outputs: dict[str, Output] = {}

    def plan_outputs(self, out: str | Path, inputs: Inputs, guard: OutputGuard) -> None:
        self.outputs = guard.clouds(inputs, out)

    def predict_file(self, file: str, cloud: PointCloud) -> LabelledScan:
        predicted, output = self.task.label(cloud, self.pipeline.window), self.outputs.get(file)
        labels, instances = self.codes[predicted.classes], predicted.instances
        if output is not None:
            fields = {} if instances is None else {INSTANCES: instances}
            edit = Edit(cloud.file_rows, fields=fields, labels=labels, label_field=self.field)
            with output.writing() as mark:
                rewrite(Path(file), output.path, edit, self._column_names(cloud), mark)
            logger.info(f"Wrote {len(cloud):,} labelled points to {output.path}")
        return LabelledScan(file, labels, instances, output.path if output else None)

    def finish(self, results: Sequence[LabelledScan]) -> None:
        if self.checkpoint.classes != [str(code) for code in self.codes]:
            pairs = zip(self.codes, self.checkpoint.classes, strict=True)
            logger.info(f"Codes: {', '.join(f'{code} {name}' for code, name in pairs)}")

    def _column_names(self, cloud: PointCloud) -> list[str] | None:
        """The names under which a table is copied.

        If they come from the checkpoint, the column of labels is only a guess, so it is kept under
        another name and not overwritten.
        """
        names = cloud.header.get("columns")
        if not names or "columns" not in self.pipeline.inherited:
            return list(names) if names else None
        guessed = label_field_of(names, self.pipeline.reader.label_field)
        return [f"given_{name}" if name == guessed else name for name in names]
