"""True and predicted boxes as arrays, scored as `pcssl test` scores a detector."""

import json
from types import SimpleNamespace

import numpy as np

from pcssl.datasets import BoxDataset
from pcssl.datasets.base import Listing
from pcssl.evaluation import build_protocol
from pcssl.structures import PointCloud

WINDOW = [dict(type="SceneWindow", voxel_size=0.2)]
ONCE_CLASSES = ["Car", "Bus", "Truck", "Pedestrian", "Cyclist"]
SWEEP = np.array([[10, 0, 0, 0]], "<f4")


class ListedBoxes(BoxDataset):
    def __init__(self, truth, classes):
        self.truth, self.names = truth, classes
        super().__init__(split="test", preprocessing=WINDOW)

    def list_split(self, split):
        return Listing([str(row) for row in range(len(self.truth))], classes=self.names)

    def source(self, row):
        return str(row)

    def read_points(self, row):
        return PointCloud(np.eye(3))

    def read_boxes(self, row):
        return self.truth[row]


def measure(protocol, dataset, predictions):
    """The metrics of a detector that answers with each of the `predictions` in turn."""
    answers = iter(predictions)
    detector = SimpleNamespace(
        backbone=SimpleNamespace(channels={}),
        check_data=lambda dataset: None,
        detect=lambda scene, window, every_class: next(answers),
    )
    return protocol.measure(detector, dataset.classes, dataset).metrics


def indoor_metrics(truth, predictions, classes):
    config = dict(type="DetectionProtocol", test=dict(type="ProceduralRoomBoxes", test_size=1))
    config["test"] |= dict(split="test", num_points=500)
    return measure(build_protocol(config, WINDOW), ListedBoxes(truth, classes), predictions)


def kitti_metrics(root, label_texts, calibration, predictions):
    for folder in ("label_2", "calib", "velodyne"):
        (root / "training" / folder).mkdir(parents=True, exist_ok=True)
    for frame, text in enumerate(label_texts):
        (root / f"training/label_2/{frame:06d}.txt").write_text(text)
        (root / f"training/calib/{frame:06d}.txt").write_text(calibration)
        SWEEP.tofile(root / f"training/velodyne/{frame:06d}.bin")
    frames = tuple(range(len(label_texts)))
    data = dict(type="KITTI", root=str(root), test_frames=frames, split="test")
    protocol = build_protocol(dict(type="KITTIProtocol", test=data), WINDOW)
    return measure(protocol, protocol.test, predictions)


def once_metrics(root, truth, predictions):
    for folder in ("ImageSets", "data/1/lidar_roof"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "ImageSets/val.txt").write_text("1\n")
    frames = []
    for frame, boxes in enumerate(truth):
        SWEEP.tofile(root / f"data/1/lidar_roof/{frame:06d}.bin")
        names = [ONCE_CLASSES[label] for label in boxes.labels]
        annotations = dict(names=names, boxes_3d=boxes.values.tolist())
        frames.append(dict(frame_id=f"{frame:06d}", annos=annotations))
    (root / "data/1/1.json").write_text(json.dumps(dict(frames=frames)))
    data = dict(type="ONCE", root=str(root), split="test")
    protocol = build_protocol(dict(type="ONCEProtocol", test=data), WINDOW)
    return measure(protocol, protocol.test, predictions)
