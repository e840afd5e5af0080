"""The scores of boxes, against cases worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from benchmark_data import WINDOW, kitti_metrics, once_metrics
from boxes import write_once

from pcssl.evaluation import build_protocol
from pcssl.evaluation.metrics.boxes import BestMatches, MatchTable, indoor_scores, kitti_ap, once_ap
from pcssl.structures import Boxes

# The camera sits at the LiDAR, with a focal length of 700 pixels.
CALIBRATION = """P2: 700 0 620 0 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0
"""


def meeting(scores, ious):
    return MatchTable(scores, ious, *(np.ones(side, bool) for side in ious.shape))


def nearest(scores, ious):
    return BestMatches.of(np.array(scores), np.array_split(np.array(ious, float), 2))


def scores_of(kind, dataset, detect):
    protocol = build_protocol(dict(type=kind, test=dataset), WINDOW)
    return protocol.scores_of(detect, protocol.test.classes, protocol.test).metrics


def sure(scene):
    return replace(scene.boxes, scores=torch.ones(len(scene.boxes)))


def test_indoor_ap_of_a_worked_case():
    # By score: right, a second box on the same object, right, wrong, right. Four are true.
    first = nearest([0.9, 0.8, 0.5], [[0.6, 0], [0.7, 0.4], [0.1, 0.3]])
    second = nearest([0.6, 0.7], [[0.25, 0], [0.55, 0]])
    empty = nearest([], np.empty((0, 0)))
    assert indoor_scores([first, empty, second], 0.25) == pytest.approx(
        (100 * (1 + 2 / 3 + 3 / 5) / 4, 75)
    )
    assert indoor_scores([first, second], 0.5) == pytest.approx((100 * (1 + 2 / 3) / 4, 50))
    # A box in a scene without objects is wrong, and the envelope lifts the precision after it.
    stray, both = nearest([0.99], np.empty((1, 0))), nearest([0.9, 0.8], np.eye(2))
    assert indoor_scores([stray, both], 0.5) == pytest.approx((100 * 2 / 3, 100))
    assert indoor_scores([nearest([], np.empty((0, 2)))], 0.5) == (0, 0)


def test_sampled_ap_of_a_worked_case():
    # Of 80 true boxes, 40 are found first, then come 20 wrong ones, and then 20 more are found.
    ious = np.r_[np.eye(80)[:40], np.zeros((20, 80)), np.eye(80)[40:60]]
    scene = meeting(np.linspace(1, 0.1, 80), ious)
    assert kitti_ap([scene], 0.7) == pytest.approx(100 * (20 + 10 * 60 / 80) / 40)
    excused = scene._replace(counted=ious.any(axis=1))
    assert kitti_ap([excused], 0.7) == pytest.approx(75)
    assert once_ap([scene._replace(valid_gt=np.arange(80) < 40)], 0.7) == 100
    assert kitti_ap([scene], 1.0) == 0


@pytest.mark.parametrize("seed", range(3))
def test_sampled_ap_is_near_the_envelope_at_those_recalls(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(1000)
    right = rng.random(1000) < scores
    scene = meeting(scores, np.eye(1000)[:, right] @ np.eye(right.sum(), 600))
    found = right[np.argsort(-scores)].cumsum()
    precision = found / np.arange(1, 1001)
    expected = np.mean([precision[found >= 15 * k].max(initial=0) for k in range(1, 41)])
    assert kitti_ap([scene], 0.5) == pytest.approx(100 * expected, abs=2)


@pytest.mark.parametrize(("count", "expected"), [(1, 0), (3, 5), (40, 97.5), (41, 100), (99, 100)])
def test_a_prediction_serves_one_of_kittis_recalls_and_several_of_onces(count, expected):
    perfect = meeting(np.linspace(1, 0.1, count), np.eye(count))
    assert (kitti_ap([perfect], 0.7), once_ap([perfect], 0.7)) == (expected, 100)


def label(kind, x, z, truncation=0, occlusion=0, pixels=60):
    return f"{kind} {truncation} {occlusion} 0 0 100 50 {100 + pixels} 1.5 2 4 {x} 1.7 {z} 0\n"


def seen_at(x, z, score, kind=0, height=1.5, lift=0):
    """A prediction on that `label`, in the LiDAR's frame."""
    return Boxes.of([z, -x, height / 2 - 1.7 + lift, 4, 2, height, -np.pi / 2], [kind], [score])


def kitti_frames(root, text, *predictions):
    """The metrics of 80 equal frames, which are enough for all 40 recalls."""
    return kitti_metrics(root, [text] * 80, CALIBRATION, [Boxes.join(predictions)] * 80)


def difficulties(metrics, prefix="AP3D/Car"):
    return [metrics[f"{prefix}/{level}"] for level in ("easy", "moderate", "hard")]


def test_kitti_ignores_what_lies_outside_a_difficulty(tmp_path):
    text = label("Car", -6, 15) + label("Car", 0, 15, occlusion=1) + label("Car", 6, 15, pixels=40)
    text += label("Car", -6, 20, truncation=0.4) + label("Van", 0, 20) + label("Truck", 6, 20)
    # A van, a box 17 pixels high and one behind the camera are no mistakes. The truck is one.
    excused = seen_at(0, 20, 0.9), seen_at(-6, 65, 0.9), seen_at(-6, -25, 0.9)
    metrics = kitti_frames(tmp_path, text, seen_at(-6, 15, 0.5), *excused)
    # The last match serves one more recall, unless it falls on one.
    assert difficulties(metrics) == difficulties(metrics, "APBEV/Car") == [100, 100 * 14 / 40, 25]
    metrics = kitti_frames(tmp_path, text, seen_at(-6, 15, 0.5), seen_at(6, 20, 0.9))
    assert difficulties(metrics) == [50, 50 * 14 / 40, 12.5]


def test_kitti_excuses_a_sitting_person_and_no_unlabelled_region(tmp_path):
    text = label("Pedestrian", -6, 15) + label("Person_sitting", 0, 15)
    text += "DontCare -1 -1 -10 700 0 1241 374 -1 -1 -1 -1000 -1000 -1000 -10\n"
    right, sitting, stray = seen_at(-6, 15, 0.5, 1), seen_at(0, 15, 0.9, 1), seen_at(6, 15, 0.9, 1)
    assert kitti_frames(tmp_path, text, right, sitting)["AP3D/Pedestrian/easy"] == 100
    assert kitti_frames(tmp_path, text, right, stray)["AP3D/Pedestrian/easy"] == 50


def test_kitti_scores_a_class_without_true_boxes_as_0(tmp_path):
    metrics = kitti_frames(tmp_path, label("Car", 0, 15), seen_at(0, 15, 0.5, lift=0.5))
    assert (metrics["AP3D/Car/easy"], metrics["APBEV/Car/easy"]) == (0, 100)
    assert (metrics["APBEV/Cyclist/easy"], metrics["mAPBEV/easy"]) == (0, pytest.approx(100 / 3))


def test_a_small_prediction_of_any_class_takes_kittis_true_box(tmp_path):
    # The cyclist is 34 pixels high, and so too small for `easy` alone.
    cyclist = seen_at(0, 25, 0.9, kind=2, height=1.1)
    metrics = kitti_frames(tmp_path, label("Car", 0, 25), seen_at(0, 25, 0.5), cyclist)
    assert difficulties(metrics) == [0, 100, 100]


def car(x, y=0, yaw=0, kind=0, score=0.5):
    return Boxes.of([x, y, 0, 4, 2, 1.5, yaw], [kind], [score])


@pytest.mark.parametrize(("y", "expected"), [(0.4, 0), (-0.4, 100)])
def test_once_mirrors_the_yaw_in_its_overlaps(tmp_path, y, expected):
    # A shift of 0.57 m leaves an IoU of 0.75 along the box, and of 0.56 across it.
    metrics = once_metrics(tmp_path, [car(10, 0, np.pi / 4)], [car(10.4, y, np.pi / 4)])
    assert (metrics["AP/Vehicle"], metrics["AP@0.5/Car"]) == (expected, 100)


@pytest.mark.parametrize(("half_turns", "expected"), [(1, 0), (2, 100), (3, 100)])
def test_once_folds_a_difference_of_headings_only_once(tmp_path, half_turns, expected):
    metrics = once_metrics(tmp_path, [car(10, yaw=-3)], [car(10, yaw=half_turns * np.pi - 3)])
    assert metrics["AP/Vehicle"] == expected


def test_outside_a_range_once_matches_boxes_of_any_class(tmp_path):
    # A car that is predicted on a cyclist is wrong, but excused where the cyclist is out of range.
    truth = Boxes.join([car(10), car(30.1, kind=4)])
    metrics = once_metrics(tmp_path, [truth], [Boxes.join([car(10), car(29.9, score=0.9)])])
    assert (metrics["AP/Vehicle"], metrics["AP/Vehicle/0-30m"]) == (50, 100)
    # A surer cyclist that is predicted out of range takes the true car from its own prediction.
    predicted = Boxes.join([car(29.9), car(30.1, kind=4, score=0.9)])
    metrics = once_metrics(tmp_path, [car(29.9)], [predicted])
    assert (metrics["AP/Vehicle"], metrics["AP/Vehicle/0-30m"]) == (100, 0)


def test_once_scores_a_class_without_true_boxes_as_0(tmp_path):
    metrics = once_metrics(tmp_path, [car(10)], [car(10)])
    assert (metrics["AP/Cyclist"], metrics["mAP/50m+"], metrics["mAP@0.5"]) == (0, 0, 100)
    assert metrics["mAP"] == pytest.approx(100 / 3)


def test_a_repeated_box_is_wrong_but_not_its_second_class(tmp_path):
    for kind, expected in ((0, 100 * (37 + 13 * 2 / 3) / 50), (2, 100)):
        predicted = Boxes.join([car(10, score=0.9), car(10, kind=kind, score=0.8), car(20)])
        metrics = once_metrics(tmp_path, [Boxes.join([car(10), car(20)])], [predicted])
        assert metrics["AP/Vehicle"] == pytest.approx(expected)


def test_once_merges_vehicles_and_asks_for_the_heading(tmp_path):
    data = dict(type="ONCE", root=str(write_once(tmp_path, reach=60)), split="test")
    perfect = scores_of("ONCEProtocol", data, sure)
    assert {perfect[key] for key in ("mAP", "mAP/30-50m", "AP/Vehicle/50m+", "mAP@0.5")} == {100}

    def changed(scene):
        boxes = sure(scene)
        boxes = boxes.changed(yaws=boxes.yaws + np.pi * (boxes.labels == 3))
        boxes = replace(boxes, labels=boxes.labels.where(boxes.labels > 2, 1))
        boxes = replace(boxes, scores=torch.linspace(1, 0.1, len(boxes)))
        cars = boxes[boxes.labels == 1]  # each of which may be a truck too
        boxes = Boxes.join([boxes, Boxes(cars.values, cars.labels + 1, 0.9 * cars.scores)])
        return boxes[(boxes.labels < 4) | (boxes.centers.norm(dim=1) < 30)]

    metrics = scores_of("ONCEProtocol", data, changed)
    assert (metrics["AP/Vehicle"], metrics["AP@0.5/Car"]) == (100, 0)
    assert (metrics["AP/Pedestrian"], metrics["AP@0.5/Pedestrian"]) == (0, 100)
    assert (metrics["AP/Cyclist/0-30m"], metrics["AP/Cyclist/30-50m"]) == (100, 0)
    assert metrics["mAP/0-30m"] == pytest.approx(200 / 3)


@pytest.mark.parametrize(
    ("kind", "data", "keys"),
    [
        (
            "Detection",
            dict(type="ScanNetBoxes", test_rooms=(6, 7)),
            {"recall@0.5/chair", "mAP@0.5"},
        ),
        ("Detection", dict(type="SUNRGBD"), {"mAP@0.25"}),
        ("Detection", dict(type="KITTI", test_frames=(0, 1, 2)), {"AP@0.5/Car"}),
    ],
)
def test_real_truth_scores_100(kind, data, keys, shared):
    root = shared / "data/layouts" / data["type"].removesuffix("Boxes").lower()
    metrics = scores_of(f"{kind}Protocol", data | dict(root=str(root), split="test"), sure)
    assert set(metrics.values()) == {100} and keys <= metrics.keys()
