"""A class for each point of a scan."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl.datasets.scenes.codes import ASPRS_NAMES, has_codes
from pcssl.errors import PcsslError, suggest
from pcssl.io.columns import is_whole, label_field_of
from pcssl.io.editing import Edit
from pcssl.io.las import SUFFIXES as LAS
from pcssl.io.marks import provenance
from pcssl.io.rewriting import rewrite
from pcssl.registry import INFERENCERS
from pcssl.runtime import spill
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.structures import INSTANCES, PointCloud

from ..files.borders import Borders
from ..files.inputs import Inputs
from ..files.outputs import Output, OutputGuard
from ..files.sharing import Resuming, map_files, require_room
from .base import SceneInferencer

_BORDER = 96  # in voxels
_DISK_PER_POINT = 220  # bytes of temporary files
_GAP = np.float32(np.nan)


class LabelledScan(NamedTuple):
    """The predictions for one scan, with a row for each point that `pcssl.io.read` gives.

    It has no rows if an interrupted run had already written the scan.
    """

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
        neighbors: The scans are tiles in one frame, and each also sees the borders of the others.
    """

    def __init__(
        self,
        field: str | None = None,
        keep: int | str | Sequence[int | str] = (),
        confidence: bool = True,
        probabilities: bool = False,
        neighbors: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        self.field = field or self.pipeline.reader.label_field
        codes = np.array(self.checkpoint.data_info.codes)
        self.codes = codes.astype(np.min_scalar_type(codes.max()))
        classes = [keep] if isinstance(keep, int | str) else keep
        self.kept_codes = [code for name in classes for code in self._codes_of(name)]
        self.with_confidence, self.with_probabilities = confidence, probabilities
        self.with_neighbors = neighbors
        self.borders: Borders | None = None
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

    def predict_files(self, files: Sequence[str], bad: dict[str, str]) -> Iterator[Any]:
        require_room(files, _DISK_PER_POINT)
        if self.with_neighbors:
            pipeline, width = self.pipeline, _BORDER * self.pipeline.window.voxel_size
            settings = pipeline.reader, pipeline.given_voxel_size, pipeline.channels, width
            marks = pipeline.record.skips_marked_points, pipeline.record.codes
            self.borders = Borders(files, pipeline.load, lambda _: width, (settings, marks))
        if type(self) is not SegmentationInferencer:  # a subclass may have results of its own
            return super().predict_files(files, bad)
        return map_files(
            self._load_and_predict,
            files,
            bad,
            in_workers=self.pipeline.suits_workers(default_device()),
            resuming=self.journal and Resuming(self.journal, self._record, self._restored),
        )

    def _record(self, scan: LabelledScan) -> list[str | None]:
        return [self.outputs[scan.file].state(), self.borders.key if self.borders else None]

    def _restored(self, file: str, record: list[str | None]) -> LabelledScan | None:
        """The values of a scan that is finished stand only in its file."""
        scan = LabelledScan(file, self.codes[:0], None, self.outputs[file].path)
        return scan if record == self._record(scan) else None

    def predict_file(self, file: str, cloud: PointCloud) -> LabelledScan:
        output, window = self.outputs.get(file), self.pipeline.window
        scene = cloud if self.borders is None else self.borders.around(file, cloud)
        predicted = self.task.label(scene, window, self.with_probabilities)
        labels, rows = spill.take(self.codes, predicted.classes[: len(cloud)]), cloud.file_rows
        is_predicted = is_used = np.ones(len(cloud), bool)

        def spread(values: np.ndarray, every: np.ndarray) -> np.ndarray:
            """Write the values of the cloud's points into those of the file's."""
            for part in spill.chunks(len(cloud)):
                every[places[part][is_used[part]]] = values[part][is_used[part]]
            return every

        def column(values: np.ndarray, gap: np.generic = _GAP) -> np.ndarray:
            (every := spill.allocate(len(rows), gap.dtype)).fill(gap)
            return spread(values, every)

        if self.kept_codes or cloud.header["has_marked_points"]:
            stored = self.pipeline.reader.source(file)
            given, loaded, rows = self._stored_codes(stored, file), rows, stored.file_rows
            is_predicted = ~(
                self.pipeline.marked_points(stored) | has_codes(given, self.kept_codes)
            )
            places = spill.by_chunks(rows.searchsorted, loaded)
            is_used = spill.take(is_predicted, places)
            spread(labels, given)
            kind = np.result_type(labels, *map(np.min_scalar_type, _ends(given)))
            labels = spill.by_chunks(lambda part: part.astype(kind), given)
        else:
            places = spill.row_numbers(len(cloud))

        instances = confidence = probabilities = None
        if predicted.instances is not None:
            instances = column(predicted.instances, predicted.instances.dtype.type(-1))
        if self.with_confidence and predicted.confidence is not None:
            confidence = column(predicted.confidence)
        if self.with_probabilities:
            columns = map(column, predicted.probabilities.T)
            probabilities = dict(zip(self.codes.tolist(), columns, strict=True))
        written = output.path if output else None
        scan = LabelledScan(file, labels, instances, written, confidence, probabilities)
        if output is None:
            return scan
        fields = _fields_of(scan, cloud.header["field_names"])
        edit = Edit(rows, fields=fields, labels=labels, label_field=self.field)
        with output.writing() as mark:
            rewrite(Path(file), output.path, edit, self._column_names(cloud), mark)
        count = int(is_predicted.sum())
        rest = f", and {len(rows) - count:,} that keep their codes," if count < len(rows) else ""
        logger.info(f"Wrote {count:,} labelled points{rest} to {output.path}")
        return scan if self.keeps_arrays else LabelledScan(file, self.codes[:0], None, written)

    def _stored_codes(self, stored: PointCloud, file: str) -> np.ndarray:
        """Those of the field that is written, or if that is new, of the scan's labels; else -1."""
        usual = "classification" if Path(file).suffix.lower() in LAS else None
        wanted = (self.field or usual, self.pipeline.reader.label_field or usual, usual)
        name = next(filter(None, (label_field_of(stored.fields, name) for name in wanted)), None)
        if name is None and self.kept_codes:
            raise PcsslError("it has no field of labels, whose classes --keep could keep.")
        if name is None:
            return spill.by_chunks(lambda part: np.full(len(part), -1), stored.points)
        codes = stored.fields[name]
        is_numeric = codes.dtype.kind in "biuf" and codes.ndim == 1
        codes = spill.by_chunks(partial(np.nan_to_num, nan=-1), codes) if is_numeric else codes
        if not (is_numeric and is_whole(codes)):
            raise PcsslError(f"its field {name!r} holds no class codes to keep. Pass --field NAME.")
        return spill.by_chunks(lambda part: part.astype(np.int64), codes)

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
