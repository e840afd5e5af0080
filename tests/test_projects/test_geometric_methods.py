"""The methods that learn from moves and views of a cloud."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from methods import build, clouds, draws
from pcssl.projects.graph_ter.task import moved
from pcssl.projects.rotation3d.task import rotations_to, up_directions
from scipy.spatial.transform import Rotation
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

from pcssl.errors import PcsslError
from pcssl.structures import PointBatch

PROJECTOR = dict(type="MLPProjector", hidden_width=8, loss=dict(type="MSELoss"))
DECODER = dict(type="TransformationDecoder", tail_widths=(8, 8), widths=(8,), k=4)


def test_the_example_cuts_off_the_farthest_points():
    points = torch.tensor([[[0.0, 9, 0], [3, 0, 0], [-1, 0, 0], [2, 0, 5]]])
    kept, gone = build("CutDirection", PROJECTOR).cut(points, torch.tensor([[1.0, 0, 0]]))
    assert gone.tolist() == [[[3, 0, 0]]] and kept[0, :, 0].tolist() == [-1, 0, 2]


def test_regressing_under_cross_entropy_is_refused():
    with pytest.raises(PcsslError, match="To regress values"):
        build("CutDirection", dict(type="ClassifierHead"))(clouds(), draws())


@pytest.mark.parametrize(("count", "least_degrees"), [(6, 90), (18, 45), (32, 20), (100, 11)])
def test_rotation3ds_turns_take_the_top_to_directions_far_apart(count, least_degrees):
    turns = rotations_to(directions := up_directions(count))
    assert_close(turns[:, :, 2], directions)
    assert_close(turns @ turns.mT, torch.eye(3).expand_as(turns))
    assert_close(turns.det(), torch.ones(count))
    nearest = (directions @ directions.T - 2 * torch.eye(count)).max()
    assert math.degrees(math.acos(nearest)) > least_degrees - 0.01


@pytest.mark.parametrize(("up_axis", "order"), [("z", [0, 1, 2]), ("y", [0, 2, 1])])
def test_rotation3ds_label_is_the_turn_that_the_backbone_sees(up_axis, order):
    task, batch = build("Rotation3D", dict(type="ClassifierHead"), up_axis=up_axis), clouds()
    labels = draws().integers(0, 18)
    seen = (batch.dense() @ task.rotations[labels].mT)[..., order]
    seen[..., 2] *= 1 if up_axis == "z" else -1
    logits = task.head(task.backbone(PointBatch.from_dense(seen)).pooled)
    assert_close(task(batch, draws())["loss"], cross_entropy(logits, labels))


def test_jigsaw_moves_whole_cells_to_distinct_places_along_every_axis():
    task, batch = build("Jigsaw3D", dict(type="LocalHead")), clouds(2, 2000)
    corners = torch.tensor([[-1.0, -1, -1], [-0.9, 0, 0.4], [0.3, -0.4, 0], [1, 1, 1.2]])
    assert task.cell_of(corners).tolist() == [0, 5, 10, 26]
    puzzle, labels = task.shuffled(batch, draws(2))
    steps = 1.5 * (puzzle.dense() - batch.dense())
    assert_close(steps, steps.round())
    assert (steps.abs().amax(dim=1) > 1.9).all()
    for before, after in zip(labels, task.cell_of(puzzle.dense()), strict=True):
        assert (
            len({*zip(before.tolist(), after.tolist(), strict=True)}) == len(after.unique()) == 27
        )


def test_graph_ters_transformations():
    points, angles = np.random.default_rng(0).normal(size=(2, 20, 3))
    turned = moved(torch.tensor(points), torch.tensor(angles), "rotation")
    np.testing.assert_allclose(turned, Rotation.from_euler("xyz", angles).apply(points))
    sheared = moved(torch.tensor([1.0, 10, 100]), torch.tensor([1.0, 2, 3, 4, 5, 6]), "shear")
    assert sheared.tolist() == [1 + 10 + 400, 10 + 200 + 5, 100 + 3 + 60]


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("isotropic", [False, True])
def test_graph_ter_moves_a_quarter_and_regresses_their_parameters(local, isotropic):
    task = build("GraphTER", DECODER, local=local, isotropic=isotropic)
    before, after, drawn = task.pair(clouds(), draws())
    shifts = after.dense() - before.dense()
    assert_close(shifts[:, :12], drawn)
    assert not shifts[:, 12:].any() and 0.1 < drawn.abs().max() <= 0.2
    assert drawn[:, 0].equal(drawn[:, 1]) == isotropic
    away = (before.dense() - before.dense()[:, :1]).norm(dim=2)
    assert (away[:, :12].amax(dim=1) < away[:, 12:].amin(dim=1)).all() == local
    error = task.predict(before, after, 12) - drawn
    assert_close(task(clouds(), draws())["loss"], error.square().mean())


def test_strl_predicts_the_other_views_slow_projection_and_slows_along_a_cosine():
    task = build("STRL", PROJECTOR, width=4, augmentations=[dict(type="RandomScale")])
    backbone, head = deepcopy(task.backbone), deepcopy(task.head)
    task.head.out.weight.data += 1
    generator = draws()
    first, second = (task.augment(clouds(), generator) for _ in range(2))
    errors = [
        normalize(task.predictor(task.head(task.backbone(own).pooled)))
        - normalize(head(backbone(other).pooled))
        for own, other in ((first, second), (second, first))
    ]
    assert_close(task(clouds(), draws())["loss"], torch.stack(errors).square().sum() / 3)
    for task.progress, moved_in_all in ((0.5, 0.002), (1.0, 0.002), (0.0, 0.002 + 0.004 * 0.998)):
        task.after_step()
        assert_close(task.slow[1].out.weight, head.out.weight + moved_in_all, atol=1e-6, rtol=0)
