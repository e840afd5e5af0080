"""The folder recipes on real LiDAR objects beside a random forest, with their flags and picks.

DATA holds `real_scans.py`, which lays out KITTI's objects, fits the forest to beat and scores, and
ModelNet40 in `data/modelnet40`. Every training has the recipe's defaults. What FOLDER already holds
is not done again.
"""

import argparse
import csv
import json
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from own_data import UNLABELLED, write
from real_scans import TIMED, Bench, Figures
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from tabulate import tabulate

from pcssl import io
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ModelNet
from pcssl.models.input_pipeline import build_pipeline
from pcssl.models.tasks import ForestClassification, load_task
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointBatch

DRAWS, PICKED, RANDOM_DRAWS = 3, 25, 5
KNOWN_CLASSES, SHOTS, OTHERS = 6, 20, 500
BINS = 10


def calibration_error(scores: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error in percent, over bins of equal width."""
    bins = np.minimum(BINS * scores, BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, scores - right)).sum()) / len(scores)


class Objects(Bench):
    def fit(self, recipe: str, run: str, *options: str) -> Figures:
        shutil.rmtree(self.folder / run, ignore_errors=True)
        output = self.python("-c", TIMED, "train", recipe, "--work-dir", run, *options)
        return {"minutes": float(output.split()[-1]) / 60}

    def classify(self, labelled: str, run: str, *options: str) -> Figures:
        settings = "--cfg-options", "dataset.test_share=0"
        return self.fit("classification/folder", run, "--data", labelled, *options, *settings)

    def judge(self, run: str, truth: Mapping[Path, str | None]) -> Figures:
        """Each member's mean class accuracy, the calibration, and the flags. None is no class."""
        stored = Checkpoint.load(self.folder / run / "final.pth")
        task = load_task(stored, run, ForestClassification)
        pipeline = build_pipeline(stored, task.channels, run)

        def model(view: PointBatch) -> torch.Tensor:
            evidence = task.evidence(view)
            return torch.cat([task.answers_from(evidence), evidence[:, :-1]], dim=1)

        rows = pipeline.run(model, map(pipeline.load, truth), torch.device("cpu"), 64)
        count = len(stored.classes)
        logits, novelty, network, forest = torch.stack([*rows]).split([count, 1, count, count], 1)
        is_known = np.array([name is not None for name in truth.values()])
        names, flags = np.array([name for name in truth.values() if name]), novelty.numpy()[:, 0]
        labels = {
            member: np.array(stored.classes)[values.argmax(dim=1)[is_known]]
            for member, values in (("model", logits), ("network", network), ("its forest", forest))
        }
        scores = logits.softmax(dim=1).amax(dim=1)[is_known].numpy()
        return {
            key: 100 * balanced_accuracy_score(names, found) for key, found in labels.items()
        } | {
            "calibration error": calibration_error(scores, labels["model"] == names),
            "AUROC": 100 * roc_auc_score(~is_known, flags),
            "known flagged": 100 * np.mean(flags[is_known] > 0),
            "others flagged": 100 * np.mean(flags[~is_known] > 0),
        }

    def kitti_truth(self) -> dict[Path, str | None]:
        objects = self.folder / "objects"
        truth = json.loads((objects / "truth.json").read_text())
        return {objects / "test" / name: label for name, label in truth.items()} | dict.fromkeys(
            sorted((objects / "unknown").iterdir())
        )

    def scored(self, run: str) -> float:
        out = f"{run}/test.csv"
        self.python("-m", "pcssl", "predict", f"{run}/final.pth", "objects/test", "--out", out)
        return self.yardstick("score", "objects", out)

    def kitti(self, labelled: str, pretrained: bool) -> Figures:
        run = f"runs/{labelled}{'-pretrained' if pretrained else ''}"
        options = ["--data", "objects/unlabelled", "--pretrained", "pre/final.pth"]
        minutes = self.classify(f"objects/{labelled}", run, *(options if pretrained else []))
        forest = {"the forest to beat": self.yardstick("forest", f"objects/{labelled}")}
        judged = self.judge(run, self.kitti_truth())
        if labelled == "few_0":  # the command and the benchmark's own scorer agree with that
            assert abs(self.scored(run) - judged["model"]) < 0.3
        return forest | judged | minutes

    def with_strays(self, draw: int) -> Figures:
        """Add three points at six radii to each test object."""
        rng, truth = derive_rng("strays", draw), {}
        for path, label in self.kitti_truth().items():
            cloud = io.read(path)
            center, directions = cloud.points.mean(axis=0), rng.standard_normal((3, 3))
            far = 6 * np.linalg.norm(cloud.points - center, axis=1).max()
            strays = center + far * directions / np.linalg.norm(directions, axis=1, keepdims=True)
            longer = cloud.select(np.r_[: len(cloud), :3])
            copy = self.folder / "strays" / str(draw) / path.parent.name / path.name
            io.write(copy, replace(longer, points=np.r_[cloud.points, strays]))
            truth[copy] = label
        return self.judge(f"runs/few_{draw}-pretrained", truth)

    def picked(self, draw: int | None) -> Figures:
        """Label the files that `explore` picks, or those of a random draw."""
        objects, run = self.folder / "objects", f"runs/picked-{draw}"
        if draw is None:
            command = "explore", "pre/final.pth", "objects/unlabelled", "--count", PICKED
            self.python("-m", "pcssl", *command)
            with (self.folder / "explore.csv").open(encoding="utf-8") as stream:
                names = [
                    Path(row["file"]).name for row in csv.DictReader(stream) if row["to_label"]
                ]
        else:
            every = sorted(path.name for path in (objects / "unlabelled").iterdir())
            names = derive_rng("picks", draw).choice(every, PICKED, replace=False).tolist()
        for path in (path for name in names for path in objects.glob(f"all/*/{name}")):
            (target := self.folder / f"{run}-data" / path.parent.name).mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(path, target)
        self.classify(f"{run}-data", run, "--pretrained", "pre/final.pth")
        return {"model": self.judge(run, self.kitti_truth())["model"]}

    def modelnet(self, split: str) -> ModelNet:
        return ModelNet(root=self.data / "data/modelnet40", split=split)

    def pretrain_on_shapes(self) -> Figures:
        train = self.modelnet("train")
        drawn = derive_rng("unlabelled").permutation(len(train))[:UNLABELLED]
        write(train, drawn, self.folder / "shapes")
        return self.fit("pointsd/folder", "shapes-pre", "--data", "shapes")

    def open_set(self, draw: int) -> Figures:
        train, test, run = self.modelnet("train"), self.modelnet("test"), f"runs/open-{draw}"
        rng, files = derive_rng("open set", draw), self.folder / f"{run}-data"
        known, names = rng.choice(train.classes, KNOWN_CLASSES, replace=False), test.class_names()
        for name in known:
            shots = rng.choice(np.flatnonzero(train.class_names() == name), SHOTS, replace=False)
            write(train, shots, files / "labelled" / name)
        is_known = np.isin(names, known)
        scored = np.r_[
            np.flatnonzero(is_known), rng.choice(np.flatnonzero(~is_known), OTHERS, False)
        ]
        write(test, scored, files / "new")
        minutes = self.classify(f"{run}-data/labelled", run, "--pretrained", "shapes-pre/final.pth")
        truth = {files / f"new/{n}.ply": str(names[n]) if is_known[n] else None for n in scored}
        return self.judge(run, truth) | minutes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=2, help="trainings at once, on a thread each")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the rows' names")
    args = parser.parse_args()
    bench = Objects(args.data.resolve(), args.folder.resolve())
    bench.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    if not (bench.folder / "objects").exists():
        bench.python(bench.data / "real_scans.py", "unpack", ".")
    first: dict[str, list[Callable[[], Figures]]] = {
        "pre-training": [
            partial(bench.fit, "pointsd/folder", "pre", "--data", "objects/unlabelled")
        ],
        "pre-training on ModelNet40": [bench.pretrain_on_shapes],
    }
    rows: dict[str, list[Callable[[], Figures]]] = {
        "all, pre-trained": [partial(bench.kitti, "all", True)]
    }
    for labelled in ("fewer", "few"):
        for title, pretrained in (
            (f"{labelled}, pre-trained", True),
            (f"{labelled}, plain", False),
        ):
            rows[title] = [
                partial(bench.kitti, f"{labelled}_{n}", pretrained) for n in range(DRAWS)
            ]
    rows["6 classes of ModelNet40"] = [partial(bench.open_set, draw) for draw in range(DRAWS)]
    rows["25 picked by explore"] = [partial(bench.picked, None)]
    rows["25 picked at random"] = [partial(bench.picked, draw) for draw in range(RANDOM_DRAWS)]
    rows = {title: jobs for title, jobs in rows.items() if any(part in title for part in args.only)}
    last: dict[str, list[Callable[[], Figures]]] = {}
    if "few, pre-trained" in rows:
        last["few, with strays"] = [partial(bench.with_strays, draw) for draw in range(DRAWS)]
    table = []
    with ThreadPoolExecutor(args.jobs) as pool:
        for phase in (first, rows, last):
            started = {
                title: [pool.submit(bench.once, f"{title} {n}", job) for n, job in enumerate(jobs)]
                for title, jobs in phase.items()
            }
            for title, futures in started.items():
                draws = [future.result() for future in futures]
                table.append({"": title} | {key: fmean(d[key] for d in draws) for key in draws[0]})
    print(tabulate(table, "keys", "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
