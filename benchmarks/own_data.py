"""Time the commands of docs/your-own-data.md on ModelNet40 files, and measure pre-training's gain.

5,000 shapes of the train split become unlabelled files, on which one encoder is pre-trained. Each
draw takes 10 random classes with 10 further train shapes as labels, trains a classifier with and
without --pretrained, and predicts those classes' test shapes. The cache starts empty.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import numpy as np

from pcssl import io
from pcssl.datasets import ModelNet, PointDataset
from pcssl.runtime.randomness import derive_rng

UNLABELLED, WAYS, SHOTS = 5000, 10, 10


def write(dataset: PointDataset, indices: np.ndarray, folder: Path) -> None:
    for index in indices.tolist():
        io.write(folder / f"{index}.ply", dataset[index].cloud.points.astype(np.float32))


def pcssl(folder: Path, command: str) -> float:
    """Run it, and return its seconds."""
    print(f"$ pcssl {command}", flush=True)
    started, cache = time.monotonic(), {"PCSSL_CACHE": str(folder / "cache")}
    arguments = [sys.executable, "-m", "pcssl", *command.split()]
    subprocess.run(arguments, cwd=folder, env=os.environ | cache, check=True)
    seconds = time.monotonic() - started
    print(f"({seconds:.0f} s)", flush=True)
    return seconds


def accuracy(predictions: Path) -> float:
    with predictions.open(encoding="utf-8", newline="") as stream:
        rows = csv.DictReader(stream)
        return 100 * fmean(Path(row["file"]).parent.name == row["label"] for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="ModelNet40")
    parser.add_argument("folder", type=Path, help="a new folder for the files and the runs")
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    folder = args.folder.resolve()
    folder.mkdir(parents=True)
    train, test = (ModelNet(root=args.data, split=split) for split in ("train", "test"))
    unlabelled, rest = np.split(derive_rng("unlabelled").permutation(len(train)), [UNLABELLED])
    write(train, unlabelled, folder / "scans")
    write(test, np.arange(1), folder / "query")

    once = [
        pcssl(folder, "inspect scans"),
        pcssl(folder, "train pointsd/folder --data scans --work-dir pre"),
        pcssl(folder, "embed pre/final.pth scans --out scans.npz"),
        pcssl(folder, "search scans.npz query/0.ply --checkpoint pre/final.pth"),
    ]
    lines, gains = [], []
    for draw in args.draws:
        rng, case = derive_rng("classes", draw), f"draw{draw}"
        for name in rng.choice(train.classes, WAYS, replace=False):
            shots = rng.choice(rest[train.class_names()[rest] == name], SHOTS, replace=False)
            write(train, shots, folder / case / "labelled" / name)
            write(test, np.flatnonzero(test.class_names() == name), folder / case / "new" / name)
        classify = f"train classification/folder --data {case}/labelled"
        seconds = sum(once) + sum(
            pcssl(folder, command)
            for command in (
                f"{classify} --pretrained pre/final.pth --work-dir {case}/cls",
                f"predict {case}/cls/final.pth {case}/new --out {case}/cls.csv",
                f"export {case}/cls/final.pth {case}/model.onnx",
            )
        )
        pcssl(folder, f"{classify} --work-dir {case}/plain")
        pcssl(folder, f"predict {case}/plain/final.pth {case}/new --out {case}/plain.csv")
        ours, plain = (accuracy(folder / case / f"{name}.csv") for name in ("cls", "plain"))
        gains.append(ours - plain)
        lines.append(
            f"Draw {draw}: {ours:.1f} against {plain:.1f} without --pretrained "
            f"({ours - plain:+.1f}); the seven commands took {seconds / 60:.1f} min"
        )
    print(*lines, f"Mean gain: {fmean(gains):+.2f}", sep="\n")


if __name__ == "__main__":
    main()
