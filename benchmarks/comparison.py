"""Run the PointSD paper's tables of classification and few-shot learning.

Usage: python benchmarks/comparison.py OUT --modelnet40 PATH [--only Point-MAE PointSD …]

OUT gets `comparison.md` and `comparison.tex`, with every run that has finished there. Run it again
to go on where it stopped. Several may run side by side, each with its own --only.
"""

import argparse
import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine import DictAction

from pcssl import apis
from pcssl.apis.runs.compare import format_table
from pcssl.apis.runs.flops import count_flops
from pcssl.checkpoint import Checkpoint
from pcssl.engine.config.loading import find_config, load_config
from pcssl.evaluation.statistics.repeats import mean_and_deviation
from pcssl.models.tasks import Task, load_task
from pcssl.runtime.files import read_json
from pcssl.structures import PointBatch

Row = Mapping[str, str]
VARIANTS = {"OBJ-BG": "obj_bg", "OBJ-ONLY": "obj_only", "PB-T50-RS": "pb_t50_rs"}
CLASSIFICATION = (*VARIANTS, "ModelNet40")
EPISODES = ("5way_10shot", "5way_20shot", "10way_10shot", "10way_20shot")
# Each column's run, and its case there.
COLUMNS = {name: ("scanobjectnn", case) for name, case in VARIANTS.items()}
COLUMNS |= {"ModelNet40": ("modelnet40", "")} | {case: ("few_shot", case) for case in EPISODES}
ON_PICTURES = ("simpleview", "mvtn", "p2p")
KEYS = {"last": "accuracy", "best": "best_epoch_on_test/accuracy"}
CAPTION = (
    "Accuracy in percent. Each cell has our last epoch / our best epoch on the test split, and in "
    "brackets the PointSD paper's figure, which is of the second kind. Parameters are in millions. "
    "FLOPs are billions of multiply-adds for one cloud of the row's first dataset."
)


def paper_rows() -> dict[str, Row]:
    """The rows of the paper's two tables, with its figures."""
    with Path(__file__).with_name("pointsd_tables.csv").open(encoding="utf-8") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


class Run(NamedTuple):
    name: str
    recipe: str
    data: Path | None
    options: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Tables:
    args: argparse.Namespace

    @property
    def is_small(self) -> bool:
        return self.args.size == "small"

    def network_recipe(self, network: str) -> tuple[str, str]:
        """The recipe that holds a supervised network, and its stage there."""
        if network == "transformer":
            return f"classification/modelnet40{'_cpu' if self.is_small else ''}", "scratch"
        if self.is_small:
            return f"classification/modelnet40_{network}_cpu", "scratch"
        kind = "picture_backbones" if network in ON_PICTURES else "backbones"
        return f"classification/modelnet40_{kind}", f"{network}/scratch"

    def network(self, row: Row) -> dict[str, Any]:
        """The config of the row's network and its head."""
        recipe, stage = self.network_recipe(row["network"])
        return apis.load_config(recipe, stage=stage).to_dict()["model"]

    def pretraining(self, row: Row) -> Run:
        method, data = row["method"], self.args.modelnet40 if self.is_small else self.args.shapenet
        recipe = f"leaderboard/{method}" if self.is_small else f"{method}/shapenet"
        if method == "pointsd":
            recipe += "_dinov2" if self.is_small else "_sd15"
        options = {"model.backbone": self.network(row)["backbone"]} if row["network"] else {}
        for key, value in self.args.pretraining_options.items():
            name, _, setting = key.rpartition(":")
            options |= {setting: value} if name in ("", row["name"]) else {}
        return Run("pretraining", recipe, data, options)

    def downstream(self, row: Row) -> Iterator[Run]:
        args, is_pointsd = self.args, row["method"] == "pointsd"
        if self.is_small:
            whole, few_shot = (
                "classification/modelnet40_cpu",
                "classification/modelnet40_fewshot_cpu",
            )
            whole = whole if row["method"] else self.network_recipe(row["network"])[0]
        elif is_pointsd:
            whole, few_shot = "classification/pointsd_modelnet40", "classification/pointsd_fewshot"
        else:
            whole, few_shot = (
                "classification/modelnet40",
                "classification/modelnet40_fewshot_published",
            )
        if any(row[column] for column in CLASSIFICATION):
            if not self.is_small:
                recipe = f"classification/{'pointsd_' if is_pointsd else ''}scanobjectnn"
                cases = {case: {"dataset": {"variant": name}} for name, case in VARIANTS.items()}
                options = {} if is_pointsd else {"cases": cases}
                yield Run("scanobjectnn", recipe, args.scanobjectnn, options)
            yield Run("modelnet40", whole, args.modelnet40)
        if row[EPISODES[0]]:
            yield Run("few_shot", few_shot, args.modelnet40 if self.is_small else args.few_shot)

    def train(self, row: Row, run: Run, **options: Any) -> None:
        print(f"{row['name']}: {run.name}, by {run.recipe}", flush=True)
        options = {**run.options, **options, **self.args.cfg_options}
        folder, is_dry = self.args.out / row["name"] / run.name, self.args.dry_run
        settings = {"dry_run": True} if is_dry else {"work_dir": folder, "resume": True}
        apis.train(run.recipe, data=run.data, cfg_options=options, **settings)

    def start_of(self, row: Row) -> dict[str, Any]:
        """The options by which a downstream run gets the row's network, after any pre-training."""
        if not row["method"]:
            if row["network"] == "transformer":  # which the recipes have
                return {}
            model = self.network(row)
            return {"model.backbone": model["backbone"], "model.head": model["head"]}
        self.train(row, run := self.pretraining(row))
        if not self.args.dry_run:
            final = self.args.out / row["name"] / run.name / "final.pth"
            return {"pretrained": str(final), "stages.scratch": None}
        # A dry run keeps no weights, so the same network is tried from scratch.
        stages = apis.load_config(run.recipe, cfg_options=run.options, stage=last_stage(run.recipe))
        return {"model.backbone": stages.to_dict()["model"]["backbone"]}

    def run(self, row: Row) -> None:
        runs = [run for run in self.downstream(row) if run.data is not None]
        start = self.start_of(row) if runs else {}
        for run in runs:
            self.train(row, run, **start, **{"evaluation.best_on_test": True})


def last_stage(recipe: str) -> str | None:
    return next(reversed(load_config(find_config(recipe), {})["stages"]), None)


def scores(folder: Path, column: str) -> list[str]:
    """Ours at the last epoch and at the best one, if that run has finished."""
    name, case = COLUMNS[column]
    if not (path := folder / name / "metrics.json").is_file():
        return []
    keys, metrics = (f"{case}/{key}".lstrip("/") for key in KEYS.values()), read_json(path)
    return [mean_and_deviation(metrics, key) for key in keys if key in metrics]


def sizes(folder: Path) -> dict[str, list[str]]:
    """The parameters and the FLOPs of the row's first classifier."""
    paths = (folder / name / "final.pth" for name in ("scanobjectnn", "modelnet40"))
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return {"parameters": [], "flops": []}
    checkpoint = Checkpoint.load(path)
    task, points = load_task(checkpoint, path, Task), checkpoint.preprocessing[-1]["count"]
    batch = PointBatch.from_dense(torch.rand(1, points, 3) - 0.5)
    flops = count_flops(lambda: task.head(task.backbone(batch).pooled))
    count = sum(weight.numel() for weight in task.parameters())
    return {"parameters": [f"{count / 1e6:.3g}"], "flops": [f"{flops / 2e9:.2g}"]}


def write_tables(out: Path) -> str:
    tables: dict[tuple[str, ...], list[list[str]]] = {
        ("parameters", "flops", *CLASSIFICATION): [],
        EPISODES: [],
    }
    for name, row in paper_rows().items():
        ours = sizes(out / name) | {e: scores(out / name, e) for e in COLUMNS}
        for columns, lines in tables.items():
            if any(ours[column] for column in columns):
                cells = (f"{' / '.join(ours[e]) or '-'} ({row[e] or '-'})" for e in columns)
                lines.append([name, row["group"], *cells])
    texts = {}
    for form, suffix, comment in (("markdown", "md", ""), ("latex", "tex", "% ")):
        titles = {"parameters": "Parameters", "flops": "FLOPs"}
        parts = [
            format_table(
                ["Method", "Kind", *(titles.get(e, e.replace("_", " ")) for e in columns)],
                lines,
                form,
            )
            for columns, lines in tables.items()
            if lines
        ]
        texts[form] = "\n\n".join([comment + CAPTION, *parts]) + "\n"
        (out / f"comparison.{suffix}").write_text(texts[form], encoding="utf-8")
    return texts["markdown"]


def main(argv: Sequence[str] | None = None) -> None:
    rows, parser = paper_rows(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", choices=("small", "paper"), default="small")
    parser.add_argument("--only", nargs="*", choices=rows, default=list(rows), metavar="ROW")
    parser.add_argument("--dry-run", action="store_true", help="a few steps of each run")
    for name in ("modelnet40", "shapenet", "scanobjectnn", "few-shot"):
        parser.add_argument(f"--{name}", type=Path, metavar="PATH", help="its data root")
    for name, form, text in (
        ("--cfg-options", "KEY=VALUE", "for every run"),
        ("--pretraining-options", "[ROW:]KEY=VALUE", "such as ReCon:model.teacher.name=FOLDER"),
    ):
        parser.add_argument(name, nargs="+", action=DictAction, default={}, metavar=form, help=text)
    args = parser.parse_args(argv)
    if args.size == "small" and not args.modelnet40:
        parser.error("the small size needs --modelnet40")
    if (
        args.size == "paper"
        and not args.shapenet
        and any(rows[name]["method"] for name in args.only)
    ):
        parser.error("pre-training at the papers' size needs --shapenet")
    if args.size == "paper" and not (args.modelnet40 or args.scanobjectnn or args.few_shot):
        parser.error("pass at least one of --modelnet40, --scanobjectnn and --few-shot")
    if unknown := {key.rpartition(":")[0] for key in args.pretraining_options} - {"", *rows}:
        parser.error(f"--pretraining-options names no row: {', '.join(sorted(unknown))}")
    for name in args.only:
        Tables(args).run(rows[name])
    if not args.dry_run:
        args.out.mkdir(parents=True, exist_ok=True)
        print(write_tables(args.out))


if __name__ == "__main__":
    main()
