"""--print-config, load_config, browse and flops."""

from importlib import import_module

import numpy as np
import pytest
import torch
from matplotlib.collections import LineCollection
from PIL import Image
from support import (
    CLASSIFY,
    FINETUNE,
    ROOT,
    TINY,
    assert_same_run,
    python,
    refusal,
    weights,
)
from torch import nn

import pcssl
from pcssl import apis, ops
from pcssl.cli import main
from pcssl.errors import PcsslError

CROPS, DETECT = TINY.with_stem("crops"), TINY.with_stem("detect")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(capsys, *args):
    capsys.readouterr()
    assert main([str(arg) for arg in args]) == 0
    return capsys.readouterr().out


def test_the_printed_config_trains_like_the_command(capsys, tmp_path, tiny_run, no_report):
    options = ["--pretrained", tiny_run / "final.pth", "--seeds", 3, "--amp", "off"]
    options += ["--cfg-options", "label_fraction=0.5"]
    text = printed(capsys, "train", FINETUNE, *options, "--print-config")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "printed.py").write_text(text)
    assert printed(capsys, "train", "printed.py", "--print-config") == text
    printed(capsys, "train", FINETUNE, *options, "--work-dir", "a")
    printed(capsys, "train", "printed.py", "--work-dir", "b")
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", "pointsd/folder"),
        ("train", "detection/folder"),
        ("train", "classification/modelnet40_backbones"),
        ("train", TINY, "--cfg-options", "model.teacher.token_width=8"),
        ("test", TINY, "final.pth", "--robustness"),
    ],
)
def test_a_config_prints_without_data_and_loads_again(capsys, tmp_path, arguments):
    text = printed(capsys, *arguments, "--print-config")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "printed.py").write_text(text)
    assert printed(capsys, "train", "printed.py", "--print-config") == text


def test_load_config_resolves_one_stage():
    cfg = pcssl.load_config(TINY, stage="stage2", cfg_options={"work_dir": "/run"})
    assert cfg.model.teacher.checkpoint == "/run/stage1/final.pth"
    assert (cfg.evaluation.test.type, cfg.evaluation.test.split) == ("ProceduralShapes", "test")
    assert "${" not in repr(cfg.to_dict())
    with pytest.raises(PcsslError, match="no stage 'stage3'"):
        pcssl.load_config(TINY, stage="stage3")


def test_mmengine_reads_an_heir_of_a_shipped_config_in_a_fresh_process(monkeypatch):
    monkeypatch.delenv("PCSSL_CONFIGS")
    program = f"import pcssl, mmengine; print(mmengine.Config.fromfile({str(TINY)!r}).dataset.type)"
    assert python("-c", program, cwd=ROOT).stdout.split()[-1] == "ProceduralShapes"


@pytest.fixture
def figures(monkeypatch):
    module, drawn = import_module("pcssl.apis.runs.browse"), []
    write = module.write_png
    monkeypatch.setattr(module, "write_png", lambda *args: drawn.append(args[1]) or write(*args))
    return drawn


def test_browse_draws_every_list_of_augmentations(capsys, figures):
    printed(capsys, "browse", CROPS, "--samples", 2, "--views", 1)
    row = figures[0].axes[:4]
    names = [axes.get_title().split("\n")[0] for axes in row]
    assert names == ["as loaded", "global_view", "local_views.0", "local_views.1"]
    loaded, scaled, *crops = (np.asarray(axes.collections[0].get_offsets()) for axes in row)
    assert [len(crop) for crop in crops] == [16, 8]
    factor = np.linalg.norm(scaled) / np.linalg.norm(loaded)
    assert factor != pytest.approx(1) and np.allclose(scaled, factor * loaded, atol=1e-5)
    assert len(figures[0].axes) == 8 and np.asarray(Image.open("samples.png")).std() > 0


def test_browse_draws_boxes(figures):
    apis.browse(DETECT, samples=1, views=1)
    for axes in figures[0].axes:
        (lines,) = (item for item in axes.collections if isinstance(item, LineCollection))
        assert len(lines.get_segments()) >= 12


def test_browse_replaces_only_its_own_picture(capsys, tmp_path):
    arguments = ("browse", CROPS, "--samples", 1, "--views", 1)
    for _ in range(2):
        printed(capsys, *arguments)
    (tmp_path / "samples.png").write_text("mine")
    assert "--overwrite" in refusal(capsys, *arguments)
    assert (tmp_path / "samples.png").read_text() == "mine"
    assert "Pass --data" in refusal(capsys, "browse", "pointsd/folder", "--out", "other.png")


def test_flops_of_a_pointnet_match_the_count_by_hand(capsys):
    backbone = 2 * 48 * (3 * 8 + 8 * 16)
    counted = apis.flops(CROPS)
    assert (counted.points, counted.backbone_flops) == (48, backbone)
    # Three views of 48, 16 and 8 points; two losses over 4 samples of 2 rows of 16 features.
    views, losses = backbone * (48 + 16 + 8) // 48, 2 * (2 * 8 * 8 * 16) // 4
    assert counted.loss_flops == views + losses
    assert apis.flops(CROPS, points=96).backbone_flops == 2 * backbone
    assert "Not counted" in printed(capsys, "flops", CROPS)


def test_parameters_are_those_of_the_trained_model(tmp_path, no_report):
    counted = apis.flops(CLASSIFY, cfg_options={"model.frozen": True})
    assert list(tmp_path.iterdir()) == []
    apis.train(CLASSIFY, work_dir="run")
    buffers = ("running_mean", "running_var", "num_batches_tracked")
    stored = {k: v for k, v in weights("run/final.pth").items() if not k.endswith(buffers)}
    assert counted.parameters == {
        part: sum(tensor.numel() for name, tensor in stored.items() if name.startswith(part))
        for part in ("backbone", "head")
    }
    assert counted.trainable == counted.parameters["head"]


def test_attention_and_fused_layers_are_counted():
    tokens = torch.rand(1, 2, 10, 8)
    attend = nn.functional.scaled_dot_product_attention
    assert apis.count_flops(attend, tokens, tokens, tokens) == 2 * (2 * 2 * 10 * 10 * 8)
    assert apis.count_flops(ops.linear_max, tokens, torch.rand(5, 8)) == 2 * 2 * 10 * 8 * 5


def test_a_sparse_convolution_counts_its_pairs_of_neighbours():
    points = torch.tensor([[0.5, 0.5, 0.5], [1.5, 0.5, 0.5], [9.5, 0.5, 0.5]])
    grid = ops.voxelize(points, 1.0, [0, 3])[0]
    # Each voxel meets itself, and the first two meet each other: five pairs.
    counted = apis.count_flops(ops.submanifold_conv, torch.rand(3, 4), torch.rand(6, 27 * 4), grid)
    assert counted == 2 * 5 * 4 * 6
