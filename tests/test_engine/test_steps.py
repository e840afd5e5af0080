"""One step: its guard against numbers that are not finite, its memory and its learning rate."""

import re

import pytest
import torch
from processes import on_ranks
from support import PLAIN, SMALL_BACKBONES, assert_same_tensors, pairs, read, refusal, weights

from pcssl.apis import train
from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import collate
from pcssl.engine import TrainLoop
from pcssl.engine.runner.activation_checkpoint import recompute_activations
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task
from pcssl.runtime.randomness import torch_seed

pytestmark = pytest.mark.usefixtures("no_report")
BAD = ProceduralShapes(30).ids[7]


def faulty(fault, bad=(7,)):
    return {"model.type": "Faulty", "model.fault": fault, "model.bad": list(bad)}


@pytest.fixture
def steps(monkeypatch):
    """For each step: the loop, its samples, and the task's and optimisers' tensors around it."""
    noted, original = [], TrainLoop.run_iter

    def tensors(runner):
        states = [each.optimizer.state.values() for each in runner.optimizers.values()]
        moments = [value for own in states for state in own for value in state.values()]
        found = {**runner.task.state_dict(), **dict(enumerate(moments))}
        return {key: value.clone() for key, value in found.items()}

    def noting(loop, index, batch):
        before, rates = tensors(loop.runner), loop.runner.optim_wrapper.get_lr()
        original(loop, index, batch)
        noted.append(dict(ids=batch.ids, before=before, after=tensors(loop.runner), rates=rates))
        noted[-1]["loop"] = loop

    monkeypatch.setattr(TrainLoop, "run_iter", noting)
    return noted


@pytest.mark.parametrize(
    ("fault", "amp", "backbone"),
    [
        *((fault, "off", None) for fault in ("loss", "statistic", "gradient")),
        ("gradient", "fp16", None),
        ("loss", "bf16", "transformer"),
        *(("loss", "fp16", name) for name in ("dgcnn", "pointnet2", "pointnext")),
    ],
)
def test_a_step_that_is_not_finite_changes_nothing(tmp_path, steps, log, fault, amp, backbone):
    options = faulty(fault) | {"train_cfg.micro_batch_size": 2}
    options["model.backbone"] = SMALL_BACKBONES.get(backbone, dict(type="PlainNet", norm=True))
    train(PLAIN, work_dir=tmp_path, cfg_options=options, amp=amp)
    bad = [number for number, step in enumerate(steps, 1) if BAD in step["ids"]]
    assert read(tmp_path / "main/history.json")["skipped"] == [[n, i] for i, n in enumerate(bad, 1)]
    for number in bad:
        step = steps[number - 1]
        assert_same_tensors(step["before"], step["after"])
        named = re.search(rf"step {number} of main .*{fault} is .* samples (.*)", log.text)[1]
        assert BAD in named and len(named.split(", ")) == (2 if fault == "loss" else 10)
    final = weights(tmp_path / "final.pth")
    assert all(each.isfinite().all() for each in final.values())
    assert final["steps"] == 6


@pytest.mark.parametrize("fault", ["loss", "statistic", "gradient"])
def test_one_ranks_fault_makes_all_skip(tmp_path, fault):
    options = pairs(faulty(fault) | {"model.backbone.norm": True})
    output = on_ranks(2, "train", PLAIN, *options, cwd=tmp_path, OWN_WEIGHTS=str(tmp_path))
    assert output.count(BAD) == 3
    first, second = (weights(tmp_path / f"main{rank}.pth") for rank in (0, 1))
    for own in (first, second):
        assert all(each.isfinite().all() for each in own.values())
        assert own["steps"] == own["backbone.net.1.num_batches_tracked"] == 6
    assert first["backbone.net.0.weight"].equal(second["backbone.net.0.weight"])


def test_the_run_stops_after_the_set_count_also_across_a_resume(tmp_path):
    options = faulty("loss") | {"train_cfg.max_skipped_steps": 2}
    for _ in range(2):
        with pytest.raises(PcsslError, match=r"3 of the first \d steps .* only 2 may be"):
            train(PLAIN, work_dir=tmp_path, cfg_options=options, resume=True)
    assert not (tmp_path / "final.pth").exists()
    with pytest.raises(PcsslError, match="5 of the first 5 steps"):  # a short run, below the count
        train(PLAIN, work_dir=tmp_path / "short", cfg_options=faulty("loss", range(30)))


def test_the_report_tells_of_skipped_steps(tmp_path):
    on_ranks(1, "train", PLAIN, "--work-dir", tmp_path, *pairs(faulty("loss")), report=True)
    assert "3 in main; run.log names their samples" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "run.log").read_text().count(BAD) == 3


def test_fp16_finds_its_scale_without_losing_a_step_and_keeps_it_past_a_fault(tmp_path, steps):
    options = {"optim_wrapper.optimizer.type": "SGD"}
    for amp in ("off", "fp16"):
        train(PLAIN, work_dir=tmp_path / amp, cfg_options=options, amp=amp)
    assert 1 < steps[-1]["loop"].runner.optim_wrapper.scaler.get_scale() < 2**16
    assert not any(
        step["before"]["losses.1.log_scale"].equal(step["after"]["losses.1.log_scale"])
        for step in steps
    )
    finals = [weights(tmp_path / amp / "final.pth") for amp in ("off", "fp16")]
    torch.testing.assert_close(*finals, atol=5e-3, rtol=0)
    train(PLAIN, work_dir=tmp_path / "faulty", cfg_options=faulty("gradient"), amp="fp16")
    assert steps[-1]["loop"].runner.optim_wrapper.scaler.get_scale() > 2**10


def test_running_out_of_memory_names_the_settings(tmp_path, capsys):
    message = refusal(capsys, "train", PLAIN, "--work-dir", tmp_path, *pairs(faulty("memory")))
    assert re.search("out of memory.*micro_batch_size below the 10 .*activation_check", message)
    huge = pairs({"preprocessing.1.count": 10**15})
    message = refusal(capsys, "train", PLAIN, "--work-dir", tmp_path / "data", *huge)
    assert "out of memory. Lower the count of points" in message


@pytest.mark.parametrize("name", SMALL_BACKBONES)
def test_activation_checkpointing_keeps_less_and_computes_the_same(name):
    batch = collate(list(ProceduralShapes(4, num_points=64)))
    results, kept = [], []
    for setting in (False, True):
        with torch_seed(0):
            task = Task(SMALL_BACKBONES[name])
            recompute_activations(task, setting)
            sizes = {}

            def note(tensor, sizes=sizes):
                sizes[tensor.data_ptr()] = tensor.nbytes
                return tensor

            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                loss = task.backbone(batch).pooled.pow(3).mean()
            loss.backward()
        gradients = {f"{key}.grad": weight.grad for key, weight in task.named_parameters()}
        results.append(task.state_dict() | gradients)
        kept.append(sum(sizes.values()))
    torch.testing.assert_close(*results)
    assert kept[1] < 0.5 * kept[0]


def test_checkpointing_a_module_that_is_never_called_is_told_once(tmp_path, log):
    options = faulty("loss", ()) | {"model.backbone": SMALL_BACKBONES["transformer"]}
    options["activation_checkpointing"] = ["backbone.blocks", "backbone.patch_net.first"]
    train(PLAIN, work_dir=tmp_path, cfg_options=options)
    assert re.findall(r"saves nothing in ([\w.]+)", log.text) == ["backbone.patch_net.first"]


@pytest.mark.parametrize(("rule", "factor"), [("linear", 2.5), ("sqrt", 2.5**0.5)])
def test_each_optimiser_has_its_own_weights_and_its_scaled_rate(tmp_path, steps, rule, factor):
    options = {
        "model.type": "Adversarial",
        "optimizers.encoder.optimizer.lr": 0.0,
        "auto_scale_lr": dict(base_batch_size=4, rule=rule),
        "train_cfg.micro_batch_size": 5,
    }
    train(PLAIN, work_dir=tmp_path, cfg_options=options, amp="off")
    assert steps[0]["rates"] == {"critic.lr": [pytest.approx(1e-3 * factor)], "encoder.lr": [0]}
    before, after = steps[0]["before"], steps[-1]["after"]
    changed = {key for key in before if not before[key].equal(after[key])}
    assert changed == {"critic.1.weight", "critic.1.bias", "queue"}


def test_the_logs_history_is_bounded(tmp_path, steps, monkeypatch):
    monkeypatch.setattr("pcssl.engine.runner.loops._LOGGED_STEPS", 5)
    train(PLAIN, work_dir=tmp_path)
    scalars = steps[-1]["loop"].runner.message_hub.log_scalars
    assert {len(history.data[0]) for history in scalars.values()} == {5}
