"""Running a detector over whole scans."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms.frames import vectors_from_z_up
from pcssl.errors import PcsslError, require_choice, require_share
from pcssl.io.box_files import VALUES
from pcssl.io.kitti import Calibration
from pcssl.io.label_csv import PREDICTION_COLUMNS
from pcssl.io.tables import as_csv
from pcssl.models.tasks import Detection, load_task
from pcssl.runtime.devices import default_device
from pcssl.runtime.files import write_text
from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from ..files.inputs import Inputs
from ..files.outputs import Output, OutputGuard
from .scenes import ScanStream

_FORMATS = ("csv", "json", "kitti")


class DetectedScan(NamedTuple):
    """One scan's boxes, the best first."""

    file: str
    labels: list[str]
    scores: np.ndarray  # which are not calibrated
    boxes: np.ndarray  # [K, 7] as in `Boxes`, in the file's coordinates and about its up axis


@dataclass(frozen=True)
class BoxOptions:
    """See `predict`."""

    format: str | None = None
    calibration: str | Path | None = None
    min_score: float | None = None

    def __post_init__(self) -> None:
        require_share(min_score=self.min_score or 0)
        if self.format is not None:
            require_choice("format", self.format, _FORMATS)
        if self.calibration is not None and self.format != "kitti":
            raise PcsslError("Only KITTI's format needs --calibration. Add --format kitti.")

    def calibration_of(self, scan: str) -> Calibration:
        path, given = Path(scan).absolute(), self.calibration
        place = Path(given).expanduser() if given else path.parent.parent / "calib"
        if not (file := place if place.is_file() else place / f"{path.stem}.txt").is_file():
            raise PcsslError(f"its calibration {file} does not exist. Pass --calibration PATH.")
        return Calibration.read(file)


def detect_scans(
    stored: Checkpoint,
    source: str | Path,
    stream: ScanStream,
    inputs: Inputs,
    out: str | Path | None,
    guard: OutputGuard,
    options: BoxOptions,
    bad: dict[str, str],
) -> list[DetectedScan]:
    task = load_task(stored, source, Detection).to(default_device())
    is_kitti = options.format == "kitti"
    files, scale = inputs.clouds, stream.voxel_size / stream.window.voxel_size
    folder = _kitti_outputs(files, Path(out), guard) if out and is_kitti else {}
    table = _table_output(out, options.format, guard) if out and not is_kitti else None

    def detect(path: str, cloud: PointCloud) -> DetectedScan:
        if calibration := is_kitti and options.calibration_of(path):
            if not len(rows := calibration.labelled_part(cloud.points * scale)):
                raise PcsslError("the camera sees none of its points. Check the calibration.")
            cloud = cloud.select(rows)
        found = task.detect(cloud, stream.window)
        assert found.scores is not None
        centers = vectors_from_z_up(found.centers, stream.reader.up_axis_of(path))
        values = found.changed(centers * scale, found.sizes * scale).values.numpy()
        count = int((found.scores >= (options.min_score or 0)).sum())
        labels = [stored.classes[label] for label in found.labels[:count].tolist()]
        scan = DetectedScan(path, labels, found.scores[:count].numpy(), values[:count])
        if calibration and folder:
            with folder[path].writing():
                text = calibration.results(scan.labels, scan.boxes, scan.scores)
                write_text(folder[path].path, text)
        return scan

    results = []
    for path, cloud in stream.each(files, bad):
        try:
            results.append(detect(path, cloud))
        except PcsslError as error:
            bad[path] = f"{path}: {error}"
    if table is not None and results:
        with table.writing():
            write_text(table.path, _as_text(results, table.path.suffix.lower(), stream.voxel_size))
    if out and results:
        logger.info(f"Wrote the boxes of {len(results)} scan{'s' * (len(results) != 1)} to {out}")
    return results


def _table_output(out: str | Path, form: str | None, guard: OutputGuard) -> Output:
    if (suffix := f".{form}" if form else Path(out).suffix.lower()) not in (".csv", ".json"):
        raise PcsslError(f"{out} must end in .csv or .json, unless you pass --format kitti.")
    return guard.file(out, suffix)


def _kitti_outputs(files: Sequence[str], out: Path, guard: OutputGuard) -> dict[str, Output]:
    outputs = {name: guard.file(out / f"{Path(name).stem}.txt", ".txt") for name in files}
    if len({output.path for output in outputs.values()}) < len(outputs):
        raise PcsslError(f"Two scans would get one name in {out}. Pass them one at a time.")
    return outputs


def _as_text(scans: Sequence[DetectedScan], suffix: str, voxel_size: float) -> str:
    digits = 3 - math.floor(math.log10(voxel_size))
    rows = {
        scan.file: [
            (label, round(score, 4), *(round(each, digits) for each in box[:6]), round(box[6], 4))
            for label, score, box in zip(
                scan.labels, scan.scores.tolist(), scan.boxes.tolist(), strict=True
            )
        ]
        for scan in scans
    }
    names = (*PREDICTION_COLUMNS, *VALUES)
    if suffix == ".csv":
        return as_csv([names, *((file, *row) for file, own in rows.items() for row in own)])
    named = {
        file: [dict(zip(names[1:], row, strict=True)) for row in own] for file, own in rows.items()
    }
    return json.dumps(named, indent=1) + "\n"
