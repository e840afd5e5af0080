"""Running a detector over whole scans."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl.datasets.transforms.frames import vectors_from_z_up
from pcssl.errors import PcsslError, require_choice, require_share
from pcssl.io.box_files import VALUES
from pcssl.io.kitti import Calibration
from pcssl.io.label_csv import PREDICTION_COLUMNS
from pcssl.io.tables import as_csv
from pcssl.registry import INFERENCERS
from pcssl.runtime.files import write_text
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from ..files.inputs import Inputs
from ..files.outputs import Output, OutputGuard
from ..files.sharing import Resuming, map_files
from .base import SceneInferencer

_FORMATS = ("csv", "json", "kitti")


class DetectedScan(NamedTuple):
    """One scan's boxes, the best first."""

    file: str
    labels: list[str]
    scores: np.ndarray  # which are not calibrated
    boxes: np.ndarray  # [K, 7] as in `Boxes`, in the file's coordinates and about its up axis


@INFERENCERS.register_module()
class DetectionInferencer(SceneInferencer):
    """Writes the boxes of all scans to one CSV or JSON file, or to a folder of KITTI results.

    Args:
        format: `csv`, `json` or `kitti`. The default follows from the output's suffix.
        calibration: For `kitti`: a calibration file, or a folder with one for each scan. The
            default is `calib` beside the scans' folder.
        min_score: Boxes with a lower score are left out.
    """

    def __init__(
        self,
        format: str | None = None,
        calibration: str | Path | None = None,
        min_score: float = 0.0,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_share(min_score=min_score)
        if format is not None:
            require_choice("format", format, _FORMATS)
        if calibration is not None and format != "kitti":
            raise PcsslError("Only KITTI's format needs --calibration. Add --format kitti.")
        self.format, self.calibration, self.min_score = format, calibration, min_score
        self.out: str | Path | None = None
        self.table: Output | None = None
        self.kitti_files: dict[str, Output] = {}

    def plan_outputs(self, out: str | Path, inputs: Inputs, guard: OutputGuard) -> None:
        self.out = out
        if self.format == "kitti":
            paths = {file: Path(out, f"{Path(file).stem}.txt") for file in inputs.clouds}
            if len(set(paths.values())) < len(paths):
                raise PcsslError(f"Two scans would get one name in {out}. Pass them one at a time.")
            self.kitti_files = {file: guard.file(path, ".txt") for file, path in paths.items()}
            return
        suffix = f".{self.format}" if self.format else Path(out).suffix.lower()
        if suffix not in (".csv", ".json"):
            raise PcsslError(f"{out} must end in .csv or .json, unless you pass --format kitti.")
        self.table = guard.file(out, suffix)

    def predict_file(self, file: str, cloud: PointCloud) -> DetectedScan:
        if self.format != "kitti":
            return self._detect(file, cloud)
        calibration = self._calibration_of(file)
        visible = calibration.labelled_part(cloud.points / cloud.header["scale"])
        if not len(visible):
            raise PcsslError("the camera sees none of its points. Check the calibration.")
        scan = self._detect(file, cloud.select(visible))
        if output := self.kitti_files.get(file):
            with output.writing():
                write_text(output.path, calibration.results(scan.labels, scan.boxes, scan.scores))
        return scan

    def predict_files(self, files: Sequence[str], bad: dict[str, str]) -> Iterator[Any]:
        if type(self) is not DetectionInferencer:  # a subclass may have results of its own
            return super().predict_files(files, bad)
        resuming = self.journal and Resuming(self.journal, self._record, self._restored)
        return map_files(self._load_and_predict, files, bad, resuming=resuming)

    def _record(self, scan: DetectedScan) -> list[Any]:
        output, arrays = self.kitti_files.get(scan.file), (scan.scores, scan.boxes)
        return [
            output and output.state(),
            scan.labels,
            *((a.tolist(), a.dtype.str) for a in arrays),
        ]

    def _restored(self, file: str, record: Sequence[Any]) -> DetectedScan | None:
        (state, labels, scores, boxes), output = record, self.kitti_files.get(file)
        scan = DetectedScan(file, labels, np.array(*scores), np.array(*boxes).reshape(-1, 7))
        return scan if state == (output and output.state()) else None

    def finish(self, results: Sequence[DetectedScan]) -> None:
        if self.table is not None:
            text = _as_text(results, self.table.path.suffix.lower(), self.pipeline.voxel_size)
            with self.table.writing():
                write_text(self.table.path, text)
        if self.out:
            scans = "1 scan" if len(results) == 1 else f"{len(results)} scans"
            logger.info(f"Wrote the boxes of {scans} to {self.out}")

    def _detect(self, file: str, cloud: PointCloud) -> DetectedScan:
        boxes = self.task.detect(cloud, self.pipeline.window)
        scale = boxes.values.new_tensor(cloud.header["scale"])
        boxes = boxes[boxes.scores >= self.min_score]
        centers = vectors_from_z_up(boxes.centers / scale, self.pipeline.reader.up_axis_of(file))
        values = boxes.changed(centers, boxes.sizes / scale).values.numpy()
        labels = [self.checkpoint.classes[label] for label in boxes.labels.tolist()]
        return DetectedScan(file, labels, boxes.scores.numpy(), values)

    def _calibration_of(self, scan: str) -> Calibration:
        path = Path(scan).absolute()
        place = Path(self.calibration or path.parent.parent / "calib").expanduser()
        if not (file := place if place.is_file() else place / f"{path.stem}.txt").is_file():
            raise PcsslError(f"its calibration {file} does not exist. Pass --calibration PATH.")
        return Calibration.read(file)


def _as_text(scans: Sequence[DetectedScan], suffix: str, voxel_size: float) -> str:
    digits = 3 - math.floor(math.log10(voxel_size))
    rows = {
        scan.file: [
            (label, round(score, 4), *(round(value, digits) for value in box[:6]), round(box[6], 4))
            for label, score, box in zip(
                scan.labels, scan.scores.tolist(), scan.boxes.tolist(), strict=True
            )
        ]
        for scan in scans
    }
    names = (*PREDICTION_COLUMNS, *VALUES)
    if suffix == ".csv":
        return as_csv([names, *((file, *row) for file in rows for row in rows[file])])
    named = {file: [dict(zip(names[1:], row, strict=True)) for row in rows[file]] for file in rows}
    return json.dumps(named, indent=1) + "\n"
