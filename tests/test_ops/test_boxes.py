"""Boxes and their ops against shapely, and boxes under augmentation."""

import math

import numpy as np
import pytest
import shapely
import torch
from boxes import counts, inside, random_boxes, room
from shapely import affinity

from pcssl import ops
from pcssl.datasets import transforms
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Boxes, PointBatch

DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        id="on_a_gpu",
        marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
    ),
]


def outline(box):
    x, y, _, length, width, _, yaw = box.tolist()
    level = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(level, yaw, (0, 0), use_radians=True), x, y)


def shared_and_union(a, b, bev=False):
    # Without a grid, GEOS may lose the whole overlap of edges that coincide but for rounding.
    area = shapely.intersection(outline(a), outline(b), grid_size=1e-13).area
    if bev:
        return area, outline(a).area + outline(b).area - area
    height = max(0, min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2))
    return float(area * height), float(a[3:6].prod() + b[3:6].prod() - area * height)


def pairs(kind):
    first, second = random_boxes(60, 1), random_boxes(60, 2)
    ahead = Boxes(first, first[:, 0]).axes()[:, 0]
    if kind in (
        "identical",
        "half_turn",
        "quarter_turn",
        "nested",
        "sliding",
        "touching",
        "nearly",
    ):
        second = first.clone()
    if kind.endswith("turn"):
        second[:, 6] += math.pi / (1 if kind == "half_turn" else 2)
    elif kind == "nested":
        second[:, 3:6], second[:, 6] = 0.15, 1
    elif kind in ("sliding", "touching"):
        second[:, :3] += ahead * first[:, 3:4] * (0.4 if kind == "sliding" else 1)
    elif kind == "nearly":
        second[:, 6] += torch.logspace(-12, -2, 60)
    elif kind == "thin":
        first[:, 4], second[::2, 3], second[:, :3] = 1e-3, 1e-3, first[:, :3] + 0.05
    elif kind == "aligned":
        first, second = (
            (each * 2).round().div(2) * torch.arange(7).lt(6) for each in (first, second)
        )
    return first, second


KINDS = ["random", "identical", "half_turn", "quarter_turn", "nested", "sliding", "touching"]
KINDS += ["nearly", "thin", "aligned"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_iou_is_shapelys(kind, device):
    first, second = pairs(kind)
    for bev in (False, True):
        both = [shared_and_union(a, b, bev) for a, b in zip(first, second, strict=True)]
        expected = torch.tensor([shared / union for shared, union in both], dtype=torch.float64)
        assert (expected.max() > 1e-4) == (kind != "touching")
        for dtype, tolerance in ((torch.float64, 1e-8), (torch.float32, 2e-4)):
            a, b = first.to(device, dtype), second.to(device, dtype)
            for ious in (ops.box_iou(a, b, bev), ops.box_iou(b, a, bev)):
                assert (ious.diagonal().cpu() - expected).abs().max() < tolerance


def test_iou_holds_for_all_pairs_on_a_map_and_for_none():
    first, second = random_boxes(14, 3, 2), random_boxes(9, 4, 2)
    expected = torch.tensor(
        np.array([[np.divide(*shared_and_union(a, b)) for b in second] for a in first])
    )
    far = torch.tensor([5e5, 5e6, 100, 0, 0, 0, 0])
    torch.testing.assert_close(ops.box_iou(first + far, second + far), expected, atol=1e-7, rtol=0)
    assert ops.box_iou(first[:0], second).shape == (0, 9)
    assert ops.box_iou(first, second[:0]).shape == (14, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_giou_is_shapelys_and_its_gradient_is_finite(kind):
    first, second = pairs(kind)
    for a, b, giou in zip(first[:12], second, ops.box_giou(first, second), strict=False):
        both = shapely.GeometryCollection([outline(a), outline(b)])
        area = min(
            affinity.rotate(both, -float(e[6]), use_radians=True).envelope.area for e in (a, b)
        )
        height = max(a[2] + a[5] / 2, b[2] + b[5] / 2) - min(a[2] - a[5] / 2, b[2] - b[5] / 2)
        shared, union = shared_and_union(a, b)
        assert abs(giou - (shared / union - 1 + union / (area * height))) < 1e-8
    moving = first.float().requires_grad_()
    ops.box_giou(moving, second.float()).sum().backward()
    assert (moving.grad.abs() < 20 / moving[:, 3:6].amin(dim=1, keepdim=True)).all()


@pytest.mark.parametrize("yaws", [1, 0])
def test_gious_gradient_is_that_of_finite_differences_and_pulls_boxes_together(yaws):
    first, second = (e[:8] * torch.tensor([1] * 6 + [yaws]) for e in pairs("random"))
    free = first[:, : 6 + yaws].clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda part: ops.box_giou(torch.cat([part, first[:, 6 + yaws :]], dim=1), second), free
    )
    apart = (second + torch.tensor([9, 0, 0, 0, 0, 0, 0])).requires_grad_()
    ops.box_giou(apart, second).sum().backward()
    assert (apart.grad[:, 0] < 0).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bev", [False, True])
def test_nms_is_the_greedy_one(bev, device):
    boxes, rng = random_boxes(600, 5, 2), np.random.default_rng(0)
    scores, groups = torch.tensor(rng.random(600).round(2)), torch.tensor(rng.integers(2, size=600))
    clashes, kept = (ops.box_iou(boxes, boxes, bev) > 0.2) & (groups[:, None] == groups), []
    for row in sorted(range(600), key=lambda row: -scores[row]):
        kept += [row] * (not clashes[row, kept].any())
    given = boxes.to(device), scores.to(device), 0.2, groups.to(device), bev
    assert ops.box_nms(*given).tolist() == kept and 50 < len(kept) < 550
    assert ops.box_nms(boxes[:0], scores[:0], 0.2).tolist() == []


def test_points_in_boxes_are_shapelys_and_corners_lie_on_the_outline():
    boxes, points = (
        random_boxes(10, 6),
        torch.tensor(np.random.default_rng(0).normal(size=(500, 3))),
    )
    found, corners = ops.points_in_boxes(points, boxes), Boxes(boxes, boxes[:, 0]).corners()
    for box, mask, rows, own in zip(
        boxes, found.T, ops.rows_in_boxes(points, boxes), corners, strict=True
    ):
        in_plan = shapely.contains_xy(outline(box), *points[:, :2].T.numpy())
        assert (
            mask.tolist() == (in_plan & (abs(points[:, 2] - box[2]) <= box[5] / 2).numpy()).tolist()
        )
        assert sorted(rows.tolist()) == mask.nonzero()[:, 0].tolist()
        assert shapely.MultiPoint(own[:, :2]).convex_hull.hausdorff_distance(outline(box)) < 1e-9
    assert found.sum() > 200


SETTINGS = {
    "RandomLift": dict(voxel_size=0.1),
    "RandomResample": dict(count=1400),
    "RandomScale": dict(per_axis=True),
    "ElasticDistortion": dict(magnitude=0.8),
}
for crop in ("RandomSubset", "RandomBall", "RandomCuboid", "RandomPatchDrop"):
    SETTINGS[crop] = dict(low=0.5, high=0.7)
AUGMENTATIONS = [
    name
    for name, kind in vars(transforms).items()
    if isinstance(kind, type) and transforms.Augmentation in kind.__mro__[1:]
    if name not in ("Compose", "SimulatedScan")
]


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_after_any_augmentation_a_point_is_in_the_box_that_it_was_in(name):
    clouds = [room(0), room(1), room(2)]
    clouds[2] = type(clouds[2])(clouds[2].points, boxes=Boxes.of())
    for cloud in clouds:
        cloud.fields["row"] = np.arange(len(cloud))
        object.__setattr__(
            cloud, "boxes", Boxes(cloud.boxes.values, torch.arange(len(cloud.boxes)))
        )
    before = PointBatch.from_clouds(clouds)
    augmentation = TRANSFORMS.build(dict(type=name, **SETTINGS.get(name, {})))
    after = augmentation(before, BatchGenerator(3, range(3)))
    rows = after.channels["row"].long()[:, 0].split(after.sizes)
    for was, now, deep, own, boxes in zip(
        inside(before, 0), inside(after), inside(after, -1e-5), rows, after.boxes, strict=True
    ):
        was = was[own][:, boxes.labels]
        assert (now | ~was).all() and now.any(dim=0).all()
        if name not in (
            "RandomAxisRotation",
            "RandomTurn",
            "RandomTilt",
            "RandomScale",
            "ElasticDistortion",
            "PointWOLF",
            "RandomJitter",
        ):
            assert not (deep & ~was).any()
    assert len(after.boxes[0]) > 0 and len(after.boxes[2]) == 0


def test_a_mirrored_box_still_faces_where_its_front_went():
    boxes = Boxes.of([[1, 2, 3, 4, 2, 1, 0.3]], [0])
    mirrored = boxes.mapped(torch.diag(torch.tensor([-2.0, 2, 2]).double()))
    assert mirrored.values[0].tolist() == pytest.approx([-2, 4, 6, 8, 4, 2, math.pi - 0.3])
    hull = Boxes.of([[0, 0, 0, 2, 2, 1, math.pi / 4]], [0]).hulls()
    assert hull.values[0].tolist() == pytest.approx([0, 0, 0, 8**0.5, 8**0.5, 1, 0])


def test_a_window_moves_its_boxes_and_drops_those_outside():
    scene = room(0, 4000)
    far = type(scene)(scene.points + 5e6, boxes=scene.boxes.shifted(np.full(3, 5e6)))
    whole = transforms.SceneWindow(0.004, side=4000)(far, np.random.default_rng(0))
    assert abs(whole.points).max() < 9 and (counts(whole) - counts(scene)).abs().max() <= 2
    part = transforms.SceneWindow(0.004, side=600)(far, np.random.default_rng(0))
    assert 0 < len(part.boxes) < len(scene.boxes) and counts(part).min() > 20
