import numpy as np
import pytest
import torch
from methods import build, clouds, draws
from pcssl.projects.point_jepa.task import nearest_first_order
from support import SMALL_BACKBONE
from torch.nn import functional

from pcssl.errors import PcsslError

HEAD = dict(type="TokenPredictor", width=8, depth=1, num_heads=2)


def jepa(**settings):
    return build("PointJEPA", HEAD, backbone=SMALL_BACKBONE | dict(num_patches=20), **settings)


def test_the_order_is_a_greedy_walk_from_the_lowest_corner():
    centers = clouds(3, 17).dense()
    for points, found in zip(centers.numpy(), nearest_first_order(centers).tolist(), strict=True):
        walk = [int(points.sum(axis=1).argmin())]
        while left := sorted(set(range(17)) - set(walk)):
            walk.append(left[np.linalg.norm(points[left] - points[walk[-1]], axis=1).argmin()])
        assert found == walk


def test_targets_are_runs_and_the_context_is_a_run_of_what_they_leave():
    task, starts = jepa(), set()
    for seed in range(200):
        context, targets = task.draw_runs(np.random.default_rng(seed))
        assert targets.shape == (4, 3) and (np.diff(targets) == 1).all()
        rest = [place for place in range(20) if place not in targets]
        first = rest.index(context[0])
        assert context.tolist() == rest[first : first + len(context)]
        assert 0.4 * len(rest) - 1 < len(context) <= 0.75 * len(rest)
        starts |= set(targets[:, 0])
    assert starts == set(range(18))


def test_the_loss_compares_each_run_alone_with_the_teachers_standardised_tokens():
    task, batch, generator = jepa(), clouds(), draws()
    for weight in task.teacher.parameters():
        weight += 0.1 * torch.randn_like(weight)
    centers, neighbors = task.ordered_patches(batch, generator)
    context, targets = task.draw_runs(generator.shared)
    tokens = wanted = task.backbone.embed(neighbors)
    for block in task.teacher:
        wanted = block(wanted + task.backbone.position(centers))
    wanted = (wanted - wanted.mean(2, True)) / (wanted.var(2, False, True) + 1e-5).sqrt()
    seen = task.backbone.encode(tokens[:, context], centers[:, context]).levels[-1].dense()
    losses = [
        functional.huber_loss(
            task.head(seen, centers[:, context], centers[:, None, run])[:, 0],
            wanted[:, run],
            delta=2,
        )
        for run in targets
    ]
    torch.testing.assert_close(task.loss(batch, draws())["loss"], sum(losses) / 4 / 2)


def test_the_teachers_momentum_rises_linearly():
    task = jepa(momentum=(0.5, 0.9))
    student, teacher = task.backbone.blocks[0].norm1.bias, task.teacher[0].norm1.bias
    student.data += 1
    task.progress = 0.25
    task.after_step()
    torch.testing.assert_close(teacher, torch.full_like(teacher, 0.4))


def test_targets_that_could_leave_no_context_are_refused():
    with pytest.raises(PcsslError, match="the context one more"):
        jepa(targets=5)
