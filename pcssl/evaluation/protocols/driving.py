"""The scores of KITTI and of ONCE, beside those that every detector gets.

They equal what the benchmarks' programs in OpenPCDet give, quirks included, so that they can stand
beside published figures.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from pcssl import ops
from pcssl.datasets import KITTI, PointDataset
from pcssl.errors import PcsslError
from pcssl.io.kitti import has_area, upright
from pcssl.registry import PROTOCOLS
from pcssl.structures import Boxes

from ..metrics.boxes import MatchTable, kitti_ap, once_ap
from .detection import DetectionProtocol, MatchTables

_KITTI_IOUS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
_ALIKE = {"Car": "Van", "Pedestrian": "Person_sitting"}
# The least height in pixels, and the most occlusion and truncation.
_DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}

_ONCE_IOUS = {"Vehicle": 0.7, "Pedestrian": 0.3, "Cyclist": 0.5}
_VEHICLES = ("Car", "Bus", "Truck")
_RANGES = {"": (0, np.inf), "0-30m": (0, 30), "30-50m": (30, 50), "50m+": (50, np.inf)}


def _with_means(
    tables: MatchTables,
    thresholds: dict[str, float],
    average_precision: Callable[[Sequence[MatchTable], float], float],
) -> dict[str, float]:
    """For keys of a measure, a class and a part: each score, and the means over the classes."""
    scores = defaultdict(list)
    for (measure, name, part), scenes in tables.items():
        score = average_precision(scenes, thresholds[name])
        for key in (f"m{measure}/{part}", f"{measure}/{name}/{part}"):
            scores[key.removesuffix("/")].append(score)
    return {key: fmean(values) for key, values in scores.items()}


@PROTOCOLS.register_module()
class KITTIProtocol(DetectionProtocol):
    """KITTI's AP at 40 recalls, in 3D and from above, of the boxes that result files would hold.

    As in KITTI's program, a class and difficulty needs over 40 true boxes to reach 100.
    """

    def require_labels(self, dataset: PointDataset) -> None:
        if not isinstance(dataset, KITTI):
            raise PcsslError(
                f"KITTI's difficulties need its camera, which {type(dataset).__name__} lacks. Set "
                "evaluation.type to DetectionProtocol."
            )
        super().require_labels(dataset)

    def benchmark_meetings(
        self, predicted: Boxes, truth: Boxes, classes: Sequence[str], dataset: Any, row: int
    ) -> Iterator[tuple[Hashable, MatchTable]]:
        assert predicted.scores is not None
        labels = dataset.labels_of(row)
        in_camera, in_image = dataset.calibration(row).from_lidar(predicted.values.numpy())
        visible = has_area(in_image)  # the others are not written to a result file
        names, scores = np.array(classes)[predicted.labels.numpy()], predicted.scores.numpy()
        heights, true_heights = (box[:, 3] - box[:, 1] for box in (in_image, labels.in_image))
        boxes = upright(in_camera).values, upright(labels.in_camera).values
        ious = {"AP3D": ops.box_iou(*boxes).numpy(), "APBEV": ops.box_iou(*boxes, True).numpy()}
        for measure, name, level in product(ious, _KITTI_IOUS, _DIFFICULTIES):
            min_height, max_occlusion, max_truncation = _DIFFICULTIES[level]
            too_small = heights < min_height
            # A prediction that is too small can take a true box, whatever its class.
            rows = visible & ((names == name) | too_small)
            columns = np.isin(labels.types, [name, _ALIKE.get(name, name)])
            valid_gt = np.isin(labels.types, [name]) & (true_heights > min_height)
            valid_gt &= (labels.occlusion <= max_occlusion) & (labels.truncation <= max_truncation)
            overlaps = ious[measure][np.ix_(rows, columns)]
            table = MatchTable(scores[rows], overlaps, ~too_small[rows], valid_gt[columns])
            yield (measure, name, level), table.pruned(_KITTI_IOUS[name])

    def benchmark_metrics(self, tables: MatchTables) -> dict[str, float]:
        return _with_means(tables, _KITTI_IOUS, kitti_ap)


@PROTOCOLS.register_module()
class ONCEProtocol(DetectionProtocol):
    """ONCE's AP at 50 recalls, overall and by the distance from the origin.

    Like ONCE's program, it mirrors every yaw when it measures overlaps. For other data, use
    `DetectionProtocol`.
    """

    def require_labels(self, dataset: PointDataset) -> None:
        super().require_labels(dataset)
        if not set(_merged(dataset.classes)) & _ONCE_IOUS.keys():
            raise PcsslError(
                f"ONCE scores {', '.join([*_VEHICLES, *_ONCE_IOUS])}, and the data has none of "
                "them. Set evaluation.type=DetectionProtocol."
            )

    def benchmark_meetings(
        self, predicted: Boxes, truth: Boxes, classes: Sequence[str], dataset: Any, row: int
    ) -> Iterator[tuple[Hashable, MatchTable]]:
        assert predicted.scores is not None
        merged, scores = _merged(classes), predicted.scores.numpy()
        ious = _once_ious(predicted, truth)
        names, true_names = merged[predicted.labels.numpy()], merged[truth.labels.numpy()]
        distances = [boxes.centers.norm(dim=1).numpy() for boxes in (predicted, truth)]
        for name, part in product((name for name in _ONCE_IOUS if name in merged), _RANGES):
            near, far = _RANGES[part]
            counted, valid_gt = ((distance >= near) & (distance < far) for distance in distances)
            # A box outside the range can take one inside it, whatever its class.
            rows, columns = (names == name) | ~counted, (true_names == name) | ~valid_gt
            overlaps = ious[np.ix_(rows, columns)]
            table = MatchTable(scores[rows], overlaps, counted[rows], valid_gt[columns])
            yield ("AP", name, part), table.pruned(_ONCE_IOUS[name])

    def benchmark_metrics(self, tables: MatchTables) -> dict[str, float]:
        return _with_means(tables, _ONCE_IOUS, once_ap)


def _once_ious(predicted: Boxes, truth: Boxes) -> np.ndarray:
    """`[predicted, true]` as ONCE's program has them, and 0 where headings differ by over 90°."""
    # It turns each box clockwise by its yaw, though ONCE's labels count anticlockwise.
    mirrored = [boxes.changed(yaws=-boxes.yaws).values for boxes in (predicted, truth)]
    # It folds the difference only once, so any beyond 2π passes.
    turns = (predicted.yaws[:, None] - truth.yaws).abs()
    same_heading = turns.minimum(2 * np.pi - turns) <= np.pi / 2
    return (ops.box_iou(mirrored[0], mirrored[1]) * same_heading).numpy()


def _merged(classes: Sequence[str]) -> np.ndarray:
    return np.array(["Vehicle" if name in _VEHICLES else name for name in classes])
