"""Train the methods for objects under one protocol, and write their table and plot.

Usage: python benchmarks/leaderboard.py DATA OUT [--only NAME …] [--validation]

Each recipe in configs/leaderboard takes five to ten minutes on one thread with bf16. Run the
command again to go on where it stopped. Several may run side by side, each with its own --only.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from tabulate import tabulate

from pcssl import CONFIGS_DIR, apis
from pcssl.checkpoint import Checkpoint
from pcssl.registry import MODELS
from pcssl.runtime.files import read_json, write_json

PROBES = {"linear": "Linear", "knn": "kNN", "few_shot": "10 classes × 10 labels"}
_PRETRAINED = ("TransformersModel", "TimmModel", "CLIPImageTower")


def run(recipe: Path, data: Path, out: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Its row. The processor time adds up over all attempts, and includes scoring."""
    folder, clock = out / recipe.stem, out / f"{recipe.stem}.json"
    spent = read_json(clock) if clock.exists() else {"seconds": 0.0, "finished": False}
    started, finished = time.process_time(), False
    try:
        # A finished run only compares its settings with those asked for.
        metrics = apis.train(recipe, data=data, work_dir=folder, cfg_options=options, resume=True)
        finished = True
    finally:
        if not spent["finished"] and folder.exists():
            spent = {"seconds": spent["seconds"] + time.process_time() - started}
            write_json(clock, spent | {"finished": finished})
    model = Checkpoint.load(folder / "final.pth").model
    aids = {
        "an image teacher": model.get("teacher", {}).get("type") in _PRETRAINED,
        "class names": MODELS.resolve(model).uses_labels,
    }
    return {
        "name": recipe.stem,
        "backbone": model["backbone"]["type"],
        "uses": ", ".join(name for name, is_used in aids.items() if is_used),
        "minutes": spent["seconds"] / 60,
        **metrics,
    }


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    def cell(row: Mapping[str, Any], probe: str) -> str:
        return f"{row[f'{probe}/accuracy']:.1f} ({row[f'{probe}/untrained_accuracy']:.1f})"

    lines = [
        [f"`{row['name']}`", row["backbone"], row["uses"]]
        + [cell(row, probe) for probe in PROBES]
        + [f"{row['minutes']:.0f} min"]
        for row in rows
    ]
    return tabulate(lines, ["Recipe", "Backbone", "Uses", *PROBES.values(), "Time"], "github")


def plot(rows: Sequence[Mapping[str, Any]]) -> Figure:
    figure = Figure((11, 1.3 + 0.3 * len(rows)), layout="constrained")
    names = [f"{row['name']} (with {row['uses']})" if row["uses"] else row["name"] for row in rows]
    for axes, (probe, title) in zip(
        figure.subplots(1, 3, sharey=True), PROBES.items(), strict=True
    ):
        before = [row[f"{probe}/untrained_accuracy"] for row in rows]
        after = [row[f"{probe}/accuracy"] for row in rows]
        axes.hlines(names, before, after, color="0.8")
        axes.plot(before, names, "o", color="0.6", label="untrained")
        axes.plot(after, names, "o", label="pre-trained")
        axes.set(title=title, xlabel="accuracy, %", ylim=(len(rows) - 0.5, -0.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main(argv: Sequence[str] | None = None, **settings: Any) -> None:
    recipes = {path.stem: path for path in sorted(CONFIGS_DIR.glob("leaderboard/*.py"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=recipes, default=recipes)
    parser.add_argument("--validation", action="store_true", help="score a fifth of train")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    options = {"evaluation.probes.few_shot": {"type": "FewShotProbe"}} | settings
    options |= {"splits.train": "fit", "splits.test": "val"} if args.validation else {}
    rows = [run(recipes[name], args.data, args.out, options) for name in args.only]
    rows.sort(key=lambda row: -row["linear/accuracy"])
    (args.out / "leaderboard.md").write_text(f"{table(rows)}\n", encoding="utf-8")
    plot(rows).savefig(args.out / "leaderboard.png", dpi=100)
    print(table(rows))


if __name__ == "__main__":
    main()
