"""A class for each point of a scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl.datasets.scenes.codes import ASPRS_NAMES
from pcssl.errors import PcsslError, suggest
from pcssl.io.columns import is_whole, label_field_of
from pcssl.io.editing import Edit
from pcssl.io.las import SUFFIXES as LAS
from pcssl.io.marks import provenance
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
    labels: np.ndarray  # in the codes of the training data, or as the file had them if left alone
    instances: np.ndarray | None  # from 0; -1 is none
    written: Path | None
    # These are NaN for a point that was left alone.
    confidence: np.ndarray | None = None  # the probability of the label
    probabilities: Mapping[int, np.ndarray] | None = None  # by code, on request


@INFERENCERS.register_module()
class SegmentationInferencer(SceneInferencer):
    """Writes a copy of each scan with predicted labels, and instances if the task finds them.

    Withheld points are left alone, and so is noise unless the model has learned it.

    Args:
        field: The field to write the labels to. The default is the one that training read.
        keep: Classes, by code or name, whose points in a scan are left alone too.
        confidence: Write the probability of each point's label.
        probabilities: Write each class's probability.
    """

    def __init__(
        self,
        field: str | None = None,
        keep: int | str | Sequence[int | str] = (),
        confidence: bool = True,
        probabilities: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.field = field or self.pipeline.reader.label_field
        codes = np.array(self.checkpoint.data_info.codes)
        self.codes = codes.astype(np.min_scalar_type(codes.max()))
        classes = [keep] if isinstance(keep, int | str) else keep
        self.kept_codes = [code for name in classes for code in self._codes_of(name)]
        self.with_confidence, self.with_probabilities = confidence, probabilities
        self.outputs: dict[str, Output] = {}

    def _codes_of(self, name: int | str) -> Sequence[int]:
        if str(name).isdecimal():
            return [int(name)]
        pairs = [*ASPRS_NAMES.items(), *zip(self.codes, self.checkpoint.classes, strict=True)]
        known = {text: [int(code)] for code, text in pairs} | dict(
            self.pipeline.record.classes or {}
        )
        if name not in known:
            raise PcsslError(f"--keep names the class {name!r}. {suggest(str(name), known)}")
        return known[str(name)]

    def plan_outputs(self, out: str | Path, inputs: Inputs, guard: OutputGuard) -> None:
        self.outputs = guard.clouds(inputs, out)

    def predict_file(self, file: str, cloud: PointCloud) -> LabelledScan:
        output, window = self.outputs.get(file), self.pipeline.window
        predicted = self.task.label(cloud, window, self.with_probabilities)
        labels, rows = self.codes[predicted.classes], cloud.file_rows
        is_predicted = is_used = np.ones(len(cloud), bool)
        if self.kept_codes or cloud.header["has_marked_points"]:
            stored = self.pipeline.reader.source(file)
            given, rows = self._stored_codes(stored, file), stored.file_rows
            is_predicted = ~(self.pipeline.marked_points(stored) | np.isin(given, self.kept_codes))
            is_used = is_predicted[rows.searchsorted(cloud.file_rows)]
            given[is_predicted] = labels[is_used]
            labels = given.astype(np.result_type(labels, *map(np.min_scalar_type, _ends(given))))

        def spread(values: np.ndarray, gap: float = np.nan) -> np.ndarray:
            every = np.full(len(rows), gap, values.dtype)
            every[is_predicted] = values[is_used]
            return every

        instances = None if predicted.instances is None else spread(predicted.instances, -1)
        confidence = probabilities = None
        if self.with_confidence and predicted.confidence is not None:
            confidence = spread(predicted.confidence.astype(np.float32))
        if self.with_probabilities:
            columns = map(spread, predicted.probabilities.astype(np.float32).T)
            probabilities = dict(zip(self.codes.tolist(), columns, strict=True))
        written = output.path if output else None
        scan = LabelledScan(file, labels, instances, written, confidence, probabilities)
        if output is not None:
            fields = _fields_of(scan, cloud.header["field_names"])
            edit = Edit(rows, fields=fields, labels=labels, label_field=self.field)
            with output.writing() as mark:
                rewrite(Path(file), output.path, edit, self._column_names(cloud), mark)
            count = int(is_predicted.sum())
            rest = (
                f", and {len(rows) - count:,} that keep their codes," if count < len(rows) else ""
            )
            logger.info(f"Wrote {count:,} labelled points{rest} to {output.path}")
        return scan

    def _stored_codes(self, stored: PointCloud, file: str) -> np.ndarray:
        """Those of the field that is written, or if that is new, of the scan's labels; else -1."""
        usual = "classification" if Path(file).suffix.lower() in LAS else None
        wanted = (self.field or usual, self.pipeline.reader.label_field or usual, usual)
        name = next(filter(None, (label_field_of(stored.fields, name) for name in wanted)), None)
        if name is None and self.kept_codes:
            raise PcsslError("it has no field of labels, whose classes --keep could keep.")
        if name is None:
            return np.full(len(stored), -1)
        codes = stored.fields[name]
        is_numeric = codes.dtype.kind in "biuf" and codes.ndim == 1
        if not (is_numeric and is_whole(codes := np.nan_to_num(codes, nan=-1))):
            raise PcsslError(f"its field {name!r} holds no class codes to keep. Pass --field NAME.")
        return codes.astype(np.int64)

    def finish(self, results: Sequence[LabelledScan]) -> None:
        pairs = zip(self.codes, self.checkpoint.classes, strict=True)
        if named := [f"{code} {name}" for code, name in pairs if name != str(code)]:
            logger.info(f"Codes: {', '.join(named)}")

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


def _ends(values: np.ndarray) -> tuple[int, int]:
    return int(values.min()), int(values.max())


def _fields_of(scan: LabelledScan, stored: Sequence[str]) -> dict[str, np.ndarray]:
    """What is written besides the labels, into a file that has the `stored` fields."""
    fields = {} if scan.instances is None else {INSTANCES: scan.instances}
    if scan.confidence is not None:
        # Photogrammetry has a confidence of its own, which only an earlier prediction's is not.
        is_taken = "label_confidence" in stored
        if label_field_of(stored, "confidence") and not is_taken:
            record = provenance(Path(scan.file))
            is_taken = record is None or not record.origin.is_prediction
        fields["label_confidence" if is_taken else "confidence"] = scan.confidence
    return fields | {f"probability_{code}": row for code, row in (scan.probabilities or {}).items()}
