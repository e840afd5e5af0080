"""The option `compile`. Only one test builds machine code; the others stop at the graphs."""

import shutil

import pytest
import torch
from processes import on_ranks
from step_recipes import recipe
from support import CLASSIFY, PLAIN, pairs, read, refusal, weights
from torch._dynamo.utils import counters

from pcssl.apis import train

pytestmark = pytest.mark.usefixtures("no_report")
WHOLE = dict(backend="aot_eager", fullgraph=True)


def curves(run):
    return {path.parent.name: read(path)["loss"] for path in run.glob("*/history.json")}


@pytest.mark.parametrize(
    ("name", "graphs"),
    [
        # The backbone has three: group, embed and encode. Heads, teachers and towers add theirs.
        ("point_mae", 4),
        ("crosspoint", 6),
        ("clip_style", 4),
        ("stable_diffusion", 6 + 9),
        ("transformer", 4),
    ],
)
def test_no_graph_breaks_none_is_built_twice_and_the_losses_stay(name, graphs, tmp_path):
    config, options = recipe(name, tmp_path / "teacher")
    recomputed = ["backbone.blocks"] if name == "point_mae" else False
    options = options | {"evaluation": None, "activation_checkpointing": recomputed}
    train(config, work_dir=tmp_path / "plain", cfg_options=options, amp="off")
    counters.clear()
    train(config, work_dir=tmp_path / "run", cfg_options=options | {"compile": WHOLE}, amp="off")
    assert counters["stats"]["unique_graphs"] == graphs and not counters["graph_break"]
    torch.testing.assert_close(
        curves(tmp_path / "run"), curves(tmp_path / "plain"), rtol=0.02, atol=0
    )
    assert (
        weights(tmp_path / "run/final.pth").keys() == weights(tmp_path / "plain/final.pth").keys()
    )


def test_it_works_on_two_ranks_with_checkpointing_and_counts_each_batch_once(tmp_path):
    options = {"activation_checkpointing": True, "default_hooks.statistics": None}
    options |= {"compile.backend": "aot_eager", "compile.fullgraph": True}
    on_ranks(2, "train", CLASSIFY, "--work-dir", tmp_path, *pairs(options))
    counts = [each for key, each in weights(tmp_path / "final.pth").items() if "tracked" in key]
    assert counts and all(each == 6 for each in counts)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_default_back_end_gives_the_same_losses(tmp_path):
    for setting in (False, True):
        options = {"compile": setting}
        train(PLAIN, work_dir=tmp_path / str(setting), cfg_options=options, amp="off")
    runs = curves(tmp_path / "True"), curves(tmp_path / "False")
    torch.testing.assert_close(*runs, rtol=1e-3, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_default_back_end_gives_the_same_losses(tmp_path):
    config, options = recipe("point_mae", tmp_path)
    for name, setting in (("plain", False), ("compiled", dict(fullgraph=True))):
        own = options | {"compile": setting, "evaluation": None}
        train(config, work_dir=tmp_path / name, cfg_options=own)
    runs = curves(tmp_path / "compiled"), curves(tmp_path / "plain")
    torch.testing.assert_close(*runs, rtol=0.05, atol=0)


def test_a_wrong_value_is_refused(tmp_path, capsys):
    for options, words in (
        ({"compile": "yes"}, "True or False or"),
        ({"compile.mod": "default"}, "'mode'"),
        ({"compile.backend": "inducter"}, "inducter"),
        ({"compile.mode": "fast"}, "fast"),
    ):
        assert words in refusal(capsys, "train", PLAIN, "--work-dir", tmp_path, *pairs(options))
