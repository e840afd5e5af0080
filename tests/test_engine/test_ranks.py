"""Several ranks against one."""

import re
import signal

import numpy as np
import pytest
import torch
from processes import on_ranks, start_ranks
from support import (
    CLASSIFY,
    FINETUNE,
    PLAIN,
    SEGMENT,
    TINY,
    assert_same_run,
    assert_same_tensors,
    pairs,
    read,
    weights,
)

from pcssl import apis
from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.runtime import batch_split

pytestmark = pytest.mark.usefixtures("no_report")
# One step of plain descent at a rate of 1 subtracts the gradient from the weights.
ONE_STEP = {
    "dataset.train_size": 10,
    "train_cfg.max_epochs": 1,
    "optim_wrapper.optimizer.type": "SGD",
    "optim_wrapper.optimizer.lr": 1.0,
    "param_scheduler": None,
    "amp": "off",
}


def assert_same_step(first, second):
    torch.testing.assert_close(*(weights(run / "final.pth") for run in (first, second)))
    curves = [read(run / "main/history.json")["loss"] for run in (first, second)]
    np.testing.assert_allclose(*curves, rtol=1e-5)
    stored = Checkpoint.load(first / "final.pth")
    start = Encoder(stored, trained=False).backbone.state_dict()["net.0.weight"]
    assert (stored.state_dict["backbone.net.0.weight"] - start).abs().mean() > 0.01


@pytest.mark.parametrize(("ranks", "most"), [(1, 3), (1, 1), (2, None), (3, None), (2, 2)])
def test_the_gradient_is_that_of_one_pass_on_one_rank(tmp_path, ranks, most):
    train(PLAIN, work_dir=tmp_path / "one", cfg_options=ONE_STEP)
    options = pairs(ONE_STEP | {"train_cfg.micro_batch_size": most})
    on_ranks(ranks, "train", PLAIN, "--work-dir", tmp_path / "split", *options)
    assert_same_step(tmp_path / "split", tmp_path / "one")


def test_synchronised_normalisation_is_that_of_one_rank(tmp_path):
    options = ONE_STEP | {"model.backbone.norm": True}
    train(PLAIN, work_dir=tmp_path / "one", cfg_options=options)
    options |= {"sync_batch_norm": True, "activation_checkpointing": True}
    on_ranks(3, "train", PLAIN, "--work-dir", tmp_path / "three", *pairs(options))
    assert_same_step(tmp_path / "three", tmp_path / "one")


def test_synchronising_reaches_the_standardised_input_of_a_head(tmp_path):
    head = dict(type="ClassifierHead", hidden_widths=(), standardize=True)
    config = tmp_path / "config.py"
    config.write_text(PLAIN.read_text() + f"model |= dict(type='Classification', head={head})\n")
    train(config, work_dir=tmp_path / "one", cfg_options=ONE_STEP)
    options = pairs(ONE_STEP | {"sync_batch_norm": True})
    on_ranks(2, "train", config, "--work-dir", tmp_path / "two", *options)
    assert_same_step(tmp_path / "two", tmp_path / "one")


def test_unused_weights_are_explained_and_the_setting_is_free_on_resuming(tmp_path):
    command = ["train", PLAIN, "--work-dir", tmp_path, "--resume"]
    command += pairs({"model.backbone.spare": True})
    for rank in start_ranks(2, *command):
        assert "set find_unused_parameters=True" in rank.refusal()
    on_ranks(2, *command, "find_unused_parameters=True")


def test_pointsd_mixes_the_same_pairs_on_any_number_of_ranks(tmp_path):
    options = ONE_STEP | {"stages.stage1.train_cfg.max_epochs": 1, "stages.stage2": None}
    del options["train_cfg.max_epochs"]
    options |= {"model.backbone.drop_path": 0.0, "model.mixing.probability": 1.0}
    options |= {"train_dataloader.batch_size": 10, "sync_batch_norm": True}
    train(TINY, work_dir=tmp_path / "one", cfg_options=options)
    on_ranks(2, "train", TINY, "--work-dir", tmp_path / "two", *pairs(options))
    torch.testing.assert_close(*(weights(tmp_path / run / "final.pth") for run in ("one", "two")))


def test_a_split_covers_the_batch_evenly_and_keeps_groups_whole(monkeypatch):
    rng, refused = np.random.default_rng(0), 0
    for clouds, ranks, most, together in rng.integers(1, [70, 9, 20, 4], (500, 4)).tolist():
        monkeypatch.setattr(batch_split, "world_size", lambda ranks=ranks: ranks)
        try:
            split = batch_split.BatchSplit.even(clouds, most, together)
        except PcsslError:
            refused += 1
            assert most < 2 * together or clouds < ranks * together
            continue
        rows = [row for rank in range(ranks) for row in split.rows(split.parts(rank))]
        assert rows == list(range(clouds)) and 0 < min(split.sizes) <= max(split.sizes) <= most
        assert not any(size % together for size in split.sizes[:-1])
        assert max(split.sizes) - min(split.sizes) < 2 * together
    assert refused < 200


@pytest.mark.parametrize("config", [TINY, CLASSIFY, SEGMENT], ids=lambda path: path.stem)
def test_any_number_of_ranks_scores_each_sample_once(tiny_run, tmp_path, config):
    checkpoint = tiny_run / "final.pth"
    if config != TINY:
        train(config, work_dir=tmp_path / "run")
        checkpoint = tmp_path / "run/final.pth"
    options = {"dataset.test_size": 131}  # three batches, the last of three clouds
    metrics = apis.test(config, checkpoint, work_dir=tmp_path / "1", cfg_options=options)
    details = read(tmp_path / "1/details.json")
    assert config == SEGMENT or len(details["right"]) == 131
    for ranks in (2, 3):
        folder = tmp_path / str(ranks)
        on_ranks(ranks, "test", config, checkpoint, "--work-dir", folder, *pairs(options))
        assert (read(folder / "metrics.json"), read(folder / "details.json")) == (metrics, details)


def test_three_ranks_stop_together_and_resume_exactly_or_as_two(tmp_path):
    options = {"model.type": "Adversarial", "model.backbone.norm": True}

    def run(ranks, name, **env):
        folder = ["--work-dir", tmp_path / name, "--resume"]
        return on_ranks(ranks, "train", PLAIN, *folder, *pairs(options), **env)

    run(3, "unbroken", OWN_WEIGHTS=str(tmp_path))
    first, last = (weights(tmp_path / f"main{rank}.pth") for rank in (0, 2))
    assert first["critic.1.weight"].equal(last["critic.1.weight"])
    assert not first["queue"].equal(last["queue"])
    for name in ("same", "fewer"):
        run(3, name, code=128 + signal.SIGTERM, SIGNAL_AT="main 3 2 SIGTERM")
    assert "resuming after step 4 of 9\n" in run(3, "same")
    assert_same_run(tmp_path / "same", tmp_path / "unbroken")
    assert "resuming after step 4 of 9, on 2 ranks in place of 3" in run(2, "fewer")


def test_resuming_rounds_the_sums_of_three_ranks_as_an_unbroken_run_does(tmp_path):
    config = tmp_path / "config.py"
    config.write_text(f"_base_ = {str(CLASSIFY)!r}\ncustom_hooks = [dict(type='Saboteur')]\n")
    on_ranks(3, "train", config, "--work-dir", tmp_path / "unbroken")
    command = ["train", config, "--work-dir", tmp_path / "broken", "--resume"]
    on_ranks(3, *command, code=128 + signal.SIGUSR1, SIGNAL_AT="scratch 3 0 SIGUSR1")
    on_ranks(3, *command)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_nodes_need_no_shared_disk_but_to_resume_elsewhere(tmp_path):
    nodes = [tmp_path / "first", tmp_path / "second"]
    for node in nodes:
        node.mkdir()

    def own_disk(rank):
        return dict(cwd=nodes[rank], PCSSL_CACHE=str(nodes[rank] / "cache"))

    config = tmp_path / "config.py"
    config.write_text(TINY.read_text() + "custom_hooks = [dict(type='Saboteur')]\n")
    command = ["train", config, "--work-dir", "pre", "--resume"]
    output = on_ranks(2, *command, each=own_disk, code=143, SIGNAL_AT="stage2 4 1 SIGTERM")
    assert "1 of the ranks do not see pre. Without a shared disk" in output
    for rank in start_ranks(2, *command, each=lambda rank: own_disk(1 - rank)):
        assert "Rank 1 sees a run in pre, but rank 0 does not" in rank.refusal()
    on_ranks(2, *command, each=own_disk, report=True, OWN_WEIGHTS=str(tmp_path))
    own = [weights(tmp_path / f"stage2{rank}.pth") for rank in (0, 1)]
    assert_same_tensors(*({k: v for k, v in each.items() if "running" not in k} for each in own))
    assert "2, on cpu" in (nodes[0] / "pre/report.html").read_text()
    on_ranks(2, "train", FINETUNE, "--pretrained", "pre/final.pth", each=own_disk)
    assert "scratch/accuracy" in read(nodes[0] / "work_dirs/configs_finetune/metrics.json")
    assert not [path for path in nodes[1].rglob("*") if path.is_file()]


def test_rank_zeros_slow_work_outlasts_the_timeout_but_a_stuck_step_does_not(tiny_run, tmp_path):
    options = pairs({"evaluation.probes.knn.type": "SlowProbe"})
    command = ["test", TINY, tiny_run / "final.pth", "--work-dir", tmp_path / "slow", *options]
    on_ranks(2, *command, PCSSL_TIMEOUT="8")
    assert read(tmp_path / "slow/metrics.json") == read(tiny_run / "metrics.json")

    (tmp_path / "hold").touch()
    waiting, stuck = start_ranks(
        *(2, "train", PLAIN),
        cwd=tmp_path,
        PCSSL_TIMEOUT="8",
        each=lambda rank: dict(HOLD_AT="4", HOLD="hold") if rank else {},
    )
    assert "not answered within PCSSL_TIMEOUT" in waiting.refusal()
    (tmp_path / "hold").unlink()
    assert "Another rank has failed" in stuck.refusal()


def test_nodes_with_other_options_or_other_data_are_refused(tmp_path):
    def arrays(rank):
        (tmp_path / str(rank)).mkdir()
        np.savez(tmp_path / f"{rank}/train.npz", points=np.eye(30, 3)[None].repeat(12, 0) + rank)
        return dict(cwd=tmp_path / str(rank))

    config = tmp_path / "config.py"
    config.write_text(PLAIN.read_text() + "dataset = dict(type='ArrayDataset', root='.')\n")
    for each, message in (
        (arrays, "training data of main on rank 1 is not that on rank 0"),
        (lambda rank: dict(args=["--seeds", rank]), r"seeds\.0 is 0 on rank 0, but 1 on rank 1"),
    ):
        for rank in start_ranks(2, "train", config, cwd=tmp_path, each=each):
            assert re.search(message, rank.refusal())
    assert not list(tmp_path.rglob("work_dirs"))
