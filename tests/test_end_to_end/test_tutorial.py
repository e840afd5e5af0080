import re
import shlex
from pathlib import Path

import numpy as np
from scans import SMALL, rows
from scipy.special import softmax
from support import ROOT, read
from teachers import save_transformers_model

from pcssl import apis
from pcssl.cli import main


def test_every_block_of_the_tutorial_runs(tmp_path, monkeypatch, capsys):
    """As written, but for a smaller network and teacher, and one epoch."""
    monkeypatch.chdir(tmp_path)
    save_transformers_model(tmp_path / "teacher", "dinov2")
    backbone = [f"{key}={value}".replace(" ", "") for key, value in SMALL.items() if "model" in key]
    teacher = ["model.teacher.name=teacher", "model.teacher.blocks=1", "model.pictures.size=16"]
    smaller = {"pointsd/folder": [*backbone, *teacher], "classification/folder": []}

    text = (ROOT / "docs" / "your-own-data.md").read_text(encoding="utf-8")
    commands, scope = [], {}
    for kind, block in re.findall(r"```(bash|python)\n(.*?)```", text, re.DOTALL):
        if kind == "python":
            exec(block, scope)
            continue
        for line in block.replace("\\\n", "").splitlines():
            _, *words = shlex.split(line)
            if words[0] == "train":
                words += ["--cfg-options", "train_cfg.max_epochs=1", *smaller[words[1]]]
            assert main(words) == 0, line
            commands.append(words[0])

    assert set(commands) == {"inspect", "train", "predict", "embed", "search", "explore", "export"}
    assert len(rows(Path("predictions.csv"))) == 24 and len(np.load("scans.npz")["ids"]) == 300
    assert "scratch/accuracy" in read(Path("cls/metrics.json"))
    assert {row["split"] for row in rows(Path("all/split.csv"))} == {"train"}
    assert "held-out clouds" in Path("cls/report.html").read_text(encoding="utf-8")
    deployed = capsys.readouterr().out.splitlines()[-1]
    (predicted,) = apis.predict("cls/final.pth", "query.ply").rows
    assert deployed == predicted.label
    assert abs(softmax(scope["logits"]).max() - predicted.score) < 1e-4
