"""Helpers that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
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
