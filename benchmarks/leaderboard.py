"""Train the methods for objects under one protocol, and write their table and plot.

Usage: python benchmarks/leaderboard.py DATA OUT [--only NAME …] [--seeds 0 1 2] [--kitti FOLDER]

Each recipe in configs/leaderboard takes five to ten minutes on one thread with bf16. Run the
command again to go on where it stopped. Several may run side by side, each with its own --only.
The table has every run that has finished in OUT.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from tabulate import tabulate

from pcssl import CONFIGS_DIR, apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.evaluation.probes.classifiers import LinearSVMProbe
from pcssl.models import Encoder
from pcssl.registry import MODELS
from pcssl.runtime.files import read_json, write_json

PROBES = {
    "linear": "Linear",
    "knn": "kNN",
    "few_shot": "10 classes × 10 labels",
    "kitti": "KITTI, linear",
}
_PRETRAINED = ("TransformersModel", "TimmModel", "CLIPImageTower")

Seeds = Sequence[Mapping[str, Any]]  # one recipe's runs


def run(recipe: Path, seed: int, args: argparse.Namespace, options: Mapping[str, Any]) -> None:
    """Keep its figures. The processor time adds up over all attempts, and includes scoring."""
    folder = args.out / (f"{recipe.stem}-seed{seed}" if seed else recipe.stem)
    path = folder.with_name(f"{folder.name}.json")
    kept = read_json(path) if path.exists() else {"name": recipe.stem, "seconds": 0.0}
    figures, started = dict(kept), time.process_time()
    try:
        # A finished run only compares its settings with those asked for.
        options = {**options, "randomness.seed": seed}
        figures |= apis.train(
            recipe, data=args.data, work_dir=folder, cfg_options=options, resume=True
        )
    finally:
        if not is_finished(kept) and folder.exists():
            figures["seconds"] += time.process_time() - started
            write_json(path, figures | {"uses": aids(folder) if is_finished(figures) else ""})
    if args.kitti and "kitti/accuracy" not in kept:
        write_json(path, read_json(path) | kitti_probe(folder / "final.pth", args.kitti))


def is_finished(figures: Mapping[str, Any]) -> bool:
    return "linear/accuracy" in figures


def aids(folder: Path) -> str:
    models = [Checkpoint.load(path).model for path in folder.glob("*/final.pth")]
    parts = [part for model in models for part in (model, model.get("head", {}))]
    teachers = [part["teacher"] for part in parts if isinstance(part.get("teacher"), Mapping)]
    used = {
        "an image teacher": any(teacher["type"] in _PRETRAINED for teacher in teachers),
        "class names": any(MODELS.resolve(model).uses_labels for model in models),
    }
    return ", ".join(name for name, is_used in used.items() if is_used)


def kitti_probe(path: Path, folder: Path) -> dict[str, float]:
    """The mean class accuracy on `test`, of a probe that is fitted on the classes in `all`."""
    truth, train = read_json(folder / "truth.json"), sorted(folder.glob("all/*/*"))
    files, labels = (
        [*train, *(folder / "test" / name for name in truth)],
        [f.parent.name for f in train],
    )
    checkpoint, figures, clouds = Checkpoint.load(path), {}, None
    for key, trained in (("kitti/accuracy", True), ("kitti/untrained_accuracy", False)):
        encoder = Encoder(checkpoint, str(path), trained)
        clouds = clouds or [io.read(file) for file in files]
        fitted, scored = np.split(encoder.embed(clouds).numpy(), [len(train)])
        predicted = LinearSVMProbe().predict(fitted, np.array(labels), scored)
        figures[key] = 100 * float(balanced_accuracy_score(list(truth.values()), predicted))
    return figures


def finished(out: Path) -> list[Seeds]:
    """By falling mean of the linear probe."""
    recipes: dict[str, list[Any]] = {}
    for figures in filter(is_finished, map(read_json, sorted(out.glob("*.json")))):
        recipes.setdefault(figures["name"], []).append(figures)
    return sorted(recipes.values(), key=lambda seeds: -estimate(seeds, "linear/accuracy")[0])


def estimate(seeds: Seeds, key: str) -> tuple[float, float]:
    """The mean, and half the width of its 95% interval. Either is NaN with too few runs."""
    values = [figures[key] for figures in seeds if key in figures]
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if values[1:] else np.nan
    return fmean(values) if values else np.nan, margin


def table(rows: Sequence[Seeds]) -> str:
    def cell(seeds: Seeds, probe: str) -> str:
        mean, margin = estimate(seeds, f"{probe}/accuracy")
        control, spread = estimate(seeds, f"{probe}/untrained_accuracy")[0], f" ± {margin:.1f}"
        return (
            ""
            if np.isnan(mean)
            else f"{mean:.1f}{'' if np.isnan(margin) else spread} ({control:.1f})"
        )

    lines = [
        [f"`{seeds[0]['name']}`", seeds[0]["uses"], len(seeds)]
        + [cell(seeds, probe) for probe in PROBES]
        + [f"{estimate(seeds, 'seconds')[0] / 60:.0f} min"]
        for seeds in rows
    ]
    return tabulate(lines, ["Recipe", "Uses", "Seeds", *PROBES.values(), "Time"], "github")


def plot(rows: Sequence[Seeds]) -> Figure:
    figure = Figure((12, 1.3 + 0.3 * len(rows)), layout="constrained")
    names = [f"{e['name']} (with {e['uses']})" if e["uses"] else e["name"] for e, *_ in rows]
    bars = ", with 95% intervals over seeds" if any(seeds[1:] for seeds in rows) else ""
    panels = figure.subplots(1, len(PROBES), sharey=True)
    for axes, (probe, title) in zip(panels, PROBES.items(), strict=True):
        before = [estimate(seeds, f"{probe}/untrained_accuracy")[0] for seeds in rows]
        after, margins = zip(*(estimate(seeds, f"{probe}/accuracy") for seeds in rows), strict=True)
        axes.hlines(names, before, after, color="0.85")
        axes.plot(before, names, "o", color="0.6", label="untrained")
        axes.errorbar(after, names, xerr=margins, fmt="o", label=f"pre-trained{bars}")
        axes.set(title=title, xlabel="accuracy, %", ylim=(len(rows) - 0.5, -0.5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main(argv: Sequence[str] | None = None, **settings: Any) -> None:
    recipes = {path.stem: path for path in sorted(CONFIGS_DIR.glob("leaderboard/*.py"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="*", choices=recipes, default=list(recipes))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--kitti", type=Path, help="real objects: all/CLASS/, test/, truth.json")
    parser.add_argument("--validation", action="store_true", help="score a fifth of train")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    options = {"evaluation.probes.few_shot": {"type": "FewShotProbe"}} | settings
    options |= {"splits.train": "fit", "splits.test": "val"} if args.validation else {}
    for seed in args.seeds:
        for name in args.only:
            run(recipes[name], seed, args, options)
    rows = finished(args.out)
    (args.out / "leaderboard.md").write_text(f"{table(rows)}\n", encoding="utf-8")
    plot(rows).savefig(args.out / "leaderboard.png", dpi=100)
    print(table(rows))


if __name__ == "__main__":
    main()
