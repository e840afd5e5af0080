"""The protocols' scores, against what five benchmarks' own programs made of the same inputs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from benchmark_data import ONCE_CLASSES, WINDOW, indoor_metrics, kitti_metrics, once_metrics

from pcssl.datasets import PointDataset, SceneDataset, ShapeNetPart
from pcssl.datasets.base import Listing
from pcssl.evaluation import InstanceProtocol, PartSegmentationProtocol, SegmentationProtocol
from pcssl.models.tasks import Labelling
from pcssl.structures import INSTANCES, POINT_LABELS, Boxes, PointCloud


@pytest.fixture(params=[0, 1])
def golden(shared, request):
    """A benchmark's name to its inputs and its program's scores."""

    def load(benchmark):
        path = shared / f"golden/metrics/{benchmark}_seed{request.param}.npz"
        return dict(np.load(path)), json.loads(path.with_suffix(".json").read_text())

    return load


def assert_scores(metrics, expected):
    assert {key: metrics.get(key) for key in expected} == pytest.approx(expected, abs=1e-4)


def by_scene(arrays, side, count):
    columns = [
        arrays[key] for e in ("boxes", "labels", "scores") if (key := f"{side}_{e}") in arrays
    ]
    return [Boxes.of(*columns)[arrays[f"{side}_scene"] == scene] for scene in range(count)]


@pytest.mark.parametrize(("frames", "key"), [(110, "official"), (12, "official_first_12_frames")])
def test_kitti(golden, tmp_path, frames, key):
    arrays, scores = golden("kitti")
    texts = arrays["label_text"][:frames], str(arrays["calib_text"])
    assert_scores(kitti_metrics(tmp_path, *texts, by_scene(arrays, "pred", frames)), scores[key])


def test_once(golden, tmp_path):
    arrays, scores = golden("once")
    assert arrays["classes"].tolist() == ONCE_CLASSES
    metrics = once_metrics(tmp_path, by_scene(arrays, "true", 40), by_scene(arrays, "pred", 40))
    assert_scores(metrics, scores["official"])


def test_votenet(golden):
    arrays, scores = golden("votenet")
    boxes = by_scene(arrays, "true", 20), by_scene(arrays, "pred", 20)
    assert_scores(indoor_metrics(*boxes, arrays["classes"]), scores["official"])


class GoldenScans(SceneDataset):
    def __init__(self, arrays):
        self.arrays = arrays
        super().__init__(split="test", preprocessing=WINDOW)

    def list_split(self, split):
        return Listing([str(row) for row in range(10)], classes=self.arrays["classes"])

    def read(self, row):
        rows = self.arrays["scene"] == row
        labels, instances = (self.arrays[key][rows] for key in ("true_labels", "true_instances"))
        return PointCloud(np.zeros((rows.sum(), 3)), {POINT_LABELS: labels, INSTANCES: instances})

    def predictions(self):
        for row in range(len(self)):
            rows = self.arrays["scene"] == row
            yield Labelling(
                self.arrays["pred_labels"][rows],
                self.arrays["pred_instances"][rows],
                self.arrays["scores"][self.arrays["scores_scene"] == row],
            )


@pytest.mark.parametrize(
    ("kind", "key"),
    [(SegmentationProtocol, "semantic"), (InstanceProtocol, "instance_masks_listed_by_score")],
)
def test_scannet(golden, kind, key):
    arrays, scores = golden("scannet")
    rooms = dict(type="ProceduralRooms", split="test", test_size=1, num_points=500)
    protocol, scans = kind(test=rooms, preprocessing=WINDOW), GoldenScans(arrays)
    answers = scans.predictions()
    metrics = protocol.scores_of(lambda scene: next(answers), scans.classes, scans).metrics
    assert_scores(metrics, scores[key])


class GoldenShapes(PointDataset):
    """A point's x is the part that is predicted for it."""

    parts = ShapeNetPart.parts

    def __init__(self, arrays):
        self.arrays = arrays
        super().__init__(split="test")

    def list_split(self, split):
        categories = self.arrays["categories"]
        return Listing([*map(str, range(len(categories)))], categories, self.arrays["classes"])

    def read(self, row):
        points = np.outer(self.arrays["pred_parts"][row], [1.0, 0, 0])
        return PointCloud(points, {POINT_LABELS: self.arrays["true_parts"][row].astype(int)})


def test_shapenetpart(golden):
    arrays, scores = golden("shapenetpart")
    shapes = GoldenShapes(arrays)
    segmenter = SimpleNamespace(
        parts=[list(parts) for parts in shapes.parts],
        up_axis="z",
        predict=lambda batch: batch.coords[:, 0].to(torch.long),
    )
    protocol = PartSegmentationProtocol([], test=dict(type="ProceduralShapes", split="test"))
    result = protocol.measure(segmenter, shapes.classes, shapes)
    assert_scores(result.metrics | result.details["category_mIoU"], scores["official"])
