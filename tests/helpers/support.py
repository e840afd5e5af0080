"""Helpers that several test files use."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TINY = ROOT / "tests" / "configs" / "tiny.py"
SMALL_BACKBONE = dict(
    type="PointTransformer",
    width=16,
    depth=2,
    num_heads=2,
    embed_widths=(8, 16, 16),
    num_patches=8,
    patch_size=8,
)
SMALL_BACKBONES = {
    "transformer": SMALL_BACKBONE,
    "pointnet": dict(type="PointNet", widths=(8, 16, 32)),
    "pointnet2": dict(
        type="PointNet2",
        scales=[[(0.5, 8, (8, 16))], [(0.9, 4, (16, 16))]],
        num_centers=(16, 4),
        global_widths=(16, 32),
    ),
    "pointnet2_multi": dict(
        type="PointNet2",
        scales=[[(0.3, 4, (8, 8)), (0.6, 8, (8, 8))], [(0.6, 4, (8, 8)), (1.2, 8, (8, 16))]],
        num_centers=(16, 4),
        global_widths=(16, 32),
    ),
    "dgcnn": dict(type="DGCNN", k=4, widths=((8,), (8, 16)), embed_width=16),
    "pointnext": dict(type="PointNeXt", width=8, depth=2, radius=0.5, k=8),
    "rgcnn": dict(type="RGCNN", widths=(8, 16), terms=(3, 2), betas=(4.0, 1.0)),
}
_IMAGES = dict(type="NarrowResNet", widths=(4, 8), depth=1)
_VIEWS = dict(network=_IMAGES, views=2, size=8, point_size=1)
# The slow tests that pair each method with each task leave these out.
EVERY_BACKBONE = SMALL_BACKBONES | {
    "pointmlp": dict(type="PointMLP", widths=(8, 8, 16), depths=(1, 1), k=4),
    "pointcnn": dict(type="PointCNN", layers=[(4, 1, 0, 8), (4, 2, 8, 16)], last_widths=(16,)),
    "simpleview": dict(type="SimpleView", network=_IMAGES, size=8),
    "mvcnn": dict(type="MVCNN", **_VIEWS),
    "mvtn": dict(
        type="MVTN",
        selector=dict(type="PointNet", widths=(4, 4, 8), t_nets=False),
        selector_widths=(8,),
        **_VIEWS,
    ),
    "p2p": dict(type="P2P", network=_IMAGES, size=8, point_widths=(4, 8), k=4, azimuths=(10, 80)),
}
FINETUNE = TINY.with_stem("finetune")  # CLASSIFY, with the backbone left to --pretrained
CLASSIFY, SEGMENT, PLAIN = (TINY.with_stem(name) for name in ("classify", "segment", "plain"))


def read(path):
    return json.loads(path.read_text())


def golden(shared, name):
    import numpy as np
    import torch

    arrays = np.load(shared / "golden" / "expected" / f"{name}.npz")
    return {key: torch.from_numpy(value) for key, value in arrays.items()}


def assert_agrees(actual, expected, tolerance=1e-4):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def two_ranks(*args, cwd=ROOT / "tests/helpers"):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = python(*launch, *args, cwd=cwd, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr


def python(*args, cwd=ROOT, **env):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(
        command, cwd=cwd, env={**os.environ, **env}, capture_output=True, text=True, timeout=600
    )


def weights(path):
    import torch

    return torch.load(path, weights_only=True)["state_dict"]


def assert_same_tensors(first, second):
    assert first.keys() == second.keys()
    assert [key for key in first if not first[key].equal(second[key])] == []


def refusal(capsys, *args):
    """The single line with which the command refuses its input."""
    from pcssl.cli import main

    assert main([str(arg) for arg in args]) == 1
    lines = [
        line for line in capsys.readouterr().err.splitlines() if line.startswith("pcssl: error:")
    ]
    assert len(lines) == 1
    return lines[0]


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def pairs(options):
    """Overrides as they are given on the command line."""
    return ["--cfg-options", *(f"{key}={value}" for key, value in options.items())]


def assert_same_run(first, second):
    """Every stage's weights and curves, and the scores."""
    stages = [path.parent.relative_to(second) for path in second.rglob("history.json")]
    assert stages
    for stage in stages:
        assert_same_tensors(*(weights(run / stage / "final.pth") for run in (first, second)))
        assert read(first / stage / "history.json") == read(second / stage / "history.json")
    assert read(first / "metrics.json") == read(second / "metrics.json")


class Payload:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")
