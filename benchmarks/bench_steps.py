"""Whole training steps at the papers' sizes, against the baselines."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import baselines
import torch
from full_size_steps import write_teacher, write_vae
from timing import OURS, Comparison
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.subsets import limited
from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.config.tree import Tree
from pcssl.engine.optim.builder import build_optimizers
from pcssl.engine.plan.stages import plan_stages
from pcssl.engine.runner.compile import compile_parts
from pcssl.engine.runner.train_step import Stepper, StepSeed
from pcssl.models.teachers import Album
from pcssl.registry import MODELS
from pcssl.runtime.batch_split import BatchSplit
from pcssl.runtime.devices import autocast, default_device, training_dtype
from pcssl.runtime.randomness import BatchGenerator, seed_torch, torch_seed
from pcssl.structures import PointBatch

Loss = Callable[[Any, PointBatch, BatchGenerator], Tensor]


def _stages(recipe: str, overrides: dict[str, Any]) -> list[Tree]:
    config = load_config(find_config(recipe), overrides)
    return [stage.config for stage in plan_stages(config, Path())]


def stage_of(recipe: str, overrides: Tree, backbone: str | None = None) -> Tree:
    """The first, or the first with that type of backbone."""
    stages = _stages(recipe, overrides)
    return next(stage for stage in stages if backbone in (None, stage["model"]["backbone"]["type"]))


def build(model: Tree, clouds: PointDataset) -> Any:
    with torch_seed(0):
        task = MODELS.build(MODELS.resolve(model).complete_config(model, clouds))
    return task.to(default_device()).train()


def _comparison(
    config: Tree,
    task: Any,
    plain: Any,
    loss: Loss,
    clouds: PointDataset,
    goal: float | None,
    steps: Sequence[int] = (0,),
) -> Comparison:
    """`plain` is a copy of the task, which the baseline's `loss` and a stock AdamW train."""
    device, batch = default_device(), collate([clouds[row] for row in range(len(clouds))])

    def with_gradients(
        model: Any, loss_fn: Loss, step: int, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        seed_torch(step, device)
        model.zero_grad()
        generator = BatchGenerator(0, batch.indices, 0, step, device)
        with autocast(device, dtype):
            value = loss_fn(model, batch.to(device), generator)
        value.backward()
        return value

    usual, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    for step in steps:
        ours = with_gradients(task, lambda model, *inputs: model(*inputs)["loss"], step)
        torch.testing.assert_close(ours, with_gradients(plain, loss, step), rtol=2e-3, atol=0)
        gradients = [
            torch.cat([w.grad.flatten() for w in network.parameters()]) for network in (task, plain)
        ]
        # Rounding decides some maxima and neighbours, and with them where a gradient goes.
        assert torch.cosine_similarity(gradients[0], gradients[1], dim=0) > 0.99
    torch.backends.cudnn.allow_tf32 = usual  # the baseline is timed with it
    task.zero_grad()
    optimizers = build_optimizers(task, config, len(batch))
    stepper = Stepper(task, optimizers, BatchSplit((len(batch),)))
    stock = torch.optim.AdamW(plain.parameters(), 1e-4)

    outcomes, dtype = {}, training_dtype(config["amp"], device)

    def our_steps() -> None:
        for step in steps:
            outcomes[step] = stepper.step(batch, StepSeed(0, 0, step))

    def their_steps() -> None:
        for step in steps:
            with_gradients(plain, loss, step, dtype)
            if clipping := config["optim_wrapper"].get("clip_grad"):
                torch.nn.utils.clip_grad_norm_(plain.parameters(), clipping["max_norm"])
            stock.step()

    with FlopCounterMode(display=False, custom_mapping=_custom_op_flops()) as counter:
        our_steps()
    compile_parts(task, config)
    for _ in range(3):  # by when all graphs are captured
        our_steps()
    assert all(output.skipped is None for output in outcomes.values())
    their_steps()  # after which both optimisers hold their state
    implementations = {OURS: our_steps, "baseline": their_steps}
    return Comparison(implementations, goal, len(steps), counter.get_total_flops(), dtype)


def _custom_op_flops() -> dict[Any, Callable[..., int]]:
    return {
        torch.ops.pcssl.linear_max: lambda values, weight, **_: 2 * values.numel() * weight[0],
    }


def point_mae(data: PointDataset, settings: Tree, size: int, goal: float | None) -> Comparison:
    config, clouds = stage_of("point_mae/shapenet", settings), limited(data, size)
    task = build(config["model"], clouds)
    return _comparison(config, task, deepcopy(task), baselines.point_mae, clouds, goal)


def dgcnn(data: PointDataset, settings: Tree, size: int, goal: float | None) -> Comparison:
    config = stage_of("classification/modelnet40_backbones", settings, "DGCNN")
    clouds = limited(data, size)
    task = build(config["model"], clouds)
    return _comparison(config, task, deepcopy(task), baselines.dgcnn, clouds, goal)


@cache
def _teachers() -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    write_teacher(Path(folder.name))
    write_vae(Path(folder.name))
    return folder


def pointsd(data: PointDataset, settings: Tree, size: int, goal: float | None) -> Comparison:
    """Stage II, with random teachers of v1.5's shape. Of two steps, one mixes its clouds."""
    clouds = limited(data, size)
    with TemporaryDirectory() as scratch:
        teacher = {"model.teacher.name": _teachers().name}
        first, second = _stages("pointsd/shapenet_sd15", settings | teacher)
        stage_one = build(first["model"], clouds).eval().requires_grad_(False)
        Checkpoint(first["model"], stage_one.state_dict(), []).save(Path(scratch, "first.pth"))
        second["model"]["teacher"]["checkpoint"] = str(Path(scratch, "first.pth"))
        task = build(second["model"], clouds)
    plain = deepcopy(task, {id(task.teacher): None})
    baselines.as_published(stage_one.teacher)
    task.prepare(clouds)
    uncached: Any = SimpleNamespace(fingerprint=None, encode=stage_one.teacher.encode)
    plain.album = Album(clouds, plain.pictures, uncached)

    def mixes(step: int) -> bool:
        return task.mixing.draw(BatchGenerator(0, [0, 1], 0, step), 1) is not None

    steps = [next(step for step in count() if mixes(step) == wanted) for wanted in (False, True)]
    return _comparison(
        second, task, plain, partial(baselines.pointsd, stage_one), clouds, goal, steps
    )
