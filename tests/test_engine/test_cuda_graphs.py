"""CUDA graphs change nothing but the speed. Without a GPU, recorded operations stand in."""

import pytest
import torch
from mock_gpu import record_graphs
from step_recipes import recipe
from support import CLASSIFY, SEGMENT, SMALL_BACKBONES, weights
from torch import nn

from pcssl.apis import train
from pcssl.engine.runner import cuda_graphs
from pcssl.engine.runner.cuda_graphs import GraphedMethod, is_capturable
from pcssl.models.backbones import PointTransformer
from pcssl.runtime.devices import default_device

pytestmark = pytest.mark.usefixtures("no_report")
ON_GPU = torch.cuda.is_available()
RECIPES = ["point_mae", "stable_diffusion", "crosspoint", "patch_targets", "dgcnn"]
RECIPES += sorted({"pointsd", "parts", *SMALL_BACKBONES} - {*RECIPES}) if ON_GPU else []


@pytest.fixture(autouse=True)
def captured(monkeypatch):
    """The graphs that the test has captured."""
    if not ON_GPU:
        record_graphs(monkeypatch)
    graphs, original = [], cuda_graphs.Graph
    monkeypatch.setattr(
        cuda_graphs, "Graph", lambda *given: graphs.append(original(*given)) or graphs[-1]
    )
    return graphs


@pytest.mark.parametrize("name", RECIPES)
def test_on_a_gpu_or_its_mock_a_training_ends_at_the_same_weights(name, tmp_path, captured):
    config, options = recipe(name, tmp_path / "teacher")
    # Plain SGD passes on a gradient's rounding errors without enlarging them.
    optimizer = dict(_delete_=True, type="SGD", lr=1e-3, weight_decay=1.0)
    stage = "stages.scratch." if config in (CLASSIFY, SEGMENT) else ""
    options = options | {"evaluation": None, f"{stage}optim_wrapper.optimizer": optimizer}
    if name in ("point_mae", "crosspoint"):
        options |= {"train_cfg.micro_batch_size": 4, "train_cfg.max_epochs": 2}
    if name == "patch_targets":
        options |= {"train_cfg.max_epochs": 3, "model.backbone.depth": 1}
    for setting in (False, True):
        own = options | {"cuda_graphs": setting}
        train(config, work_dir=tmp_path / str(setting), cfg_options=own, amp="off")
        assert bool(captured) == setting
    results = (weights(tmp_path / setting / "final.pth") for setting in ("True", "False"))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.first, self.second = nn.Linear(8, 2), nn.Linear(8, 2)

    def forward(self, values):
        hidden = self.shared(values)
        return {"first": self.first(hidden), "rest": (self.second(hidden), values.argmax(dim=1))}


def two_views(call, values):
    return (call(values)["first"] * call(values.flip(0))["rest"][0]).sum()


def one_branch(call, values):
    return call(values)["first"].square().sum()


def gradient_penalty(call, values):
    (slope,) = torch.autograd.grad(one_branch(call, values), values, create_graph=True)
    return slope.square().sum()


def two_backward_passes(call, values):
    loss = one_branch(call, values)
    return loss / torch.autograd.grad(loss, values, retain_graph=True)[0].norm()


def change_nothing(part, step):
    pass


def change_dropout(part, step):
    part.shared[2].p = 0.5 if step < 3 else 0.1


def change_mode(part, step):
    part.shared[1].train(step < 3)


def freeze(part, step):
    part.first.requires_grad_(step < 3)


def replace_a_weight(part, step):
    if step == 3:
        part.first.weight.data = 2 * part.first.weight.data


def add_a_hook(part, step):
    if step == 3:
        part.first.register_forward_hook(lambda module, inputs, output: 2 * output)


@pytest.mark.parametrize(
    ("loss", "change", "graphs"),
    [
        (two_views, change_nothing, 2),
        (one_branch, change_nothing, 1),
        (gradient_penalty, change_nothing, 0),
        (two_backward_passes, change_nothing, 0),
        *((one_branch, change, 2) for change in (change_dropout, change_mode, freeze)),
        (one_branch, replace_a_weight, 2),
        (one_branch, add_a_hook, 1),
    ],
)
def test_on_a_gpu_or_its_mock_gradients_accumulate_as_without_graphs(
    loss, change, graphs, captured
):
    def results(is_graphed):
        torch.manual_seed(0)
        part = Branches().to(default_device())
        call, kept = GraphedMethod(part, part.forward) if is_graphed else part, []
        for step in range(16):
            change(part, step)
            getattr(call, "start_pass", list)()
            rows = 5 if step == 2 else 6  # a smaller batch in between
            values = torch.randn(rows, 4, device=default_device(), requires_grad=True)
            (total := loss(call, values)).backward()
            kept.append((total.detach(), values.grad))
        return kept, [weight.grad for weight in part.parameters()], part.state_dict()

    torch.testing.assert_close(results(True), results(False), rtol=1e-4, atol=1e-4)
    assert len(captured) == graphs


def test_a_subclass_is_not_captured_unless_it_says_so():
    class Mine(PointTransformer):
        pass

    assert is_capturable(PointTransformer(depth=1)) and not is_capturable(Mine(depth=1))
