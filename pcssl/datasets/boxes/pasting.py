"""Ground-truth sampling: paste objects from other sweeps, at their original positions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch

from pcssl import ops
from pcssl.structures import Boxes, PointCloud

from ..transforms.boxes import members

_MIN_POINTS = 5


class ObjectBank:
    """A database of the annotated objects of `scenes`.

    Args:
        wanted: For each label, the number of objects up to which a scene is filled.
    """

    def __init__(self, scenes: Iterable[PointCloud], wanted: Mapping[int, int]) -> None:
        self.wanted, self.clouds, boxes = wanted, list[PointCloud](), [Boxes.of()]
        for scene in scenes:
            assert scene.boxes is not None
            owners, all_rows = members(scene.boxes, torch.from_numpy(scene.points))
            inside = all_rows.split(owners.bincount(minlength=len(scene.boxes)).tolist())
            labels = scene.boxes.labels
            kept = [
                box
                for box, rows in enumerate(inside)
                if len(rows) >= _MIN_POINTS and int(labels[box]) in wanted
            ]
            self.clouds += [replace(scene.select(inside[box].numpy()), boxes=None) for box in kept]
            boxes.append(scene.boxes[kept])
        self.boxes = Boxes.join(boxes)

    def fill(self, scene: PointCloud, rng: np.random.Generator) -> PointCloud:
        """Paste objects that overlap no other box, and remove the scene's points under them."""
        assert scene.boxes is not None
        drawn = []
        for label, count in self.wanted.items():
            lacking = max(0, count - int((scene.boxes.labels == label).sum()))
            drawn += rng.permutation(np.flatnonzero(self.boxes.labels == label))[:lacking].tolist()
        rows = torch.tensor(drawn, dtype=torch.long)
        overlaps = ops.box_iou(self.boxes.values[rows], scene.boxes.values, bev=True)
        rows = rows[(overlaps < 1e-9).all(dim=1)]
        rows = rows[ops.box_nms(self.boxes.values[rows], torch.zeros(len(rows)), 1e-9, bev=True)]
        stays = np.ones(len(scene), bool)
        stays[members(self.boxes[rows], torch.from_numpy(scene.points))[1].numpy()] = False
        parts = [scene.select(np.flatnonzero(stays)), *(self.clouds[row] for row in rows.tolist())]
        return PointCloud(
            np.concatenate([part.points for part in parts]),
            {name: np.concatenate([part.fields[name] for part in parts]) for name in scene.fields},
            boxes=Boxes.join([scene.boxes, self.boxes[rows]]),
        )
