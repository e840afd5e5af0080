"""The folder recipes on real streets, airborne tiles and rooms, beside a random forest.

DATA holds `real_scans.py`, which lays out the tasks, fits the forest to beat and scores, and the
ScanNet rooms in `data/layouts/scannet`. Every training has the recipe's defaults. What FOLDER
already holds is not done again.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import laspy
import numpy as np
import pyproj
from tabulate import tabulate

from pcssl import io
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ScanNet

TASKS = ("street/dense", "aerial/dense", "street/clicks", "aerial/clicks")
SEGMENT, PRETRAIN = "semantic_segmentation/folder", "masked_scene_contrast/folder"
FOOT, SYSTEM_IN_FEET = 0.3048, "EPSG:2222+8228"
TIMED = (
    "import sys, time; from pcssl.cli import main; "
    "status = main(sys.argv[1:]); print(time.process_time()); sys.exit(status)"
)

Figures = dict[str, float]


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path

    def python(self, *arguments: object) -> str:
        """On one thread, with the folder's own cache."""
        settings = {"OMP_NUM_THREADS": "1", "PCSSL_CACHE": str(self.folder / "cache")}
        command = [sys.executable, *map(str, arguments)]
        environment = os.environ | settings
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True)

    def yardstick(self, *arguments: object) -> float:
        return float(self.python(self.data / "real_scans.py", *arguments).split()[0])

    def once(self, name: str, measure: Callable[[], Figures]) -> Figures:
        path = self.folder / "figures" / f"{name.replace('/', '-')}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(measure()))
            print(name, path.read_text(), flush=True)
        return json.loads(path.read_text())

    def train(self, recipe: str, data: str, run: str, seed: int, *options: str) -> float:
        """Its minutes of processor time."""
        settings = ["--cfg-options", "dataset.test_share=0"] if data != "rooms" else []
        where = ["--data", data, "--work-dir", run, "--seeds", seed]
        output = self.python("-c", TIMED, "train", recipe, *where, *options, *settings)
        return float(output.split()[-1]) / 60

    def score(self, checkpoint: str, task: str, scans: str = "test") -> float:
        site, out = task.split("/")[0], f"{checkpoint.removesuffix('.pth')}-{scans}"
        self.python("-m", "pcssl", "predict", checkpoint, f"{site}/{scans}", "--out", out)
        return self.yardstick("score", site, out)

    def segment(self, task: str, seed: int, pretrained: bool = False) -> Figures:
        run, options = f"runs/{task}-{seed}{'-pretrained' if pretrained else ''}", []
        if pretrained:
            options = ["--pretrained", f"runs/{task}-pre/final.pth"]
        minutes = self.train(SEGMENT, task, run, seed, *options)
        model = Checkpoint.load(self.folder / run / "final.pth")
        alone = replace(model, model=model.model | {"forest_weight": 0.0})
        alone.save(self.folder / run / "network.pth")
        scores = {name: self.score(f"{run}/{name}.pth", task) for name in ("final", "network")}
        return scores | {"minutes": minutes}

    def pretrain(self, task: str) -> Figures:
        return {"minutes": self.train(PRETRAIN, task, f"runs/{task}-pre", 0)}

    def forest(self, task: str) -> Figures:
        return {"forest": self.yardstick("forest", task)}

    def rooms(self, seed: int) -> Figures:
        minutes = self.train(SEGMENT, "rooms", "runs/rooms", seed)
        scores = json.loads((self.folder / "runs/rooms/metrics.json").read_text())
        keys = {"final": "mIoU", "network": "network/mIoU", "forest": "forest/mIoU"}
        return {name: scores[key] for name, key in keys.items()} | {"minutes": minutes}

    def next_tiles(self, seed: int) -> Figures:
        """The scores of changed test tiles, and the share of labels that feet leave the same."""
        run = f"runs/aerial/dense-{seed}"
        figures = {name: self.score(f"{run}/final.pth", "aerial", name) for name in CHANGES}
        metres, feet = (
            np.concatenate([laspy.read(path).classification for path in sorted(out.iterdir())])
            for out in (self.folder / run / "final-test", self.folder / run / "final-feet")
        )
        return figures | {"same labels in feet": 100 * float(np.mean(metres == feet))}


def brighter(scan: laspy.LasData) -> laspy.LasData:
    scan.intensity = scan.intensity * 16
    return scan


def sloped(scan: laspy.LasData) -> laspy.LasData:
    scan.z = scan.xyz[:, 2] + 0.2 * (scan.xyz[:, 0] - scan.header.x_min)
    return scan


def in_feet(scan: laspy.LasData) -> laspy.LasData:
    points, header = scan.xyz / FOOT, laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 0.001), np.floor(points.min(axis=0))
    header.add_crs(pyproj.CRS(SYSTEM_IN_FEET))
    converted = laspy.LasData(header)
    converted.xyz = points
    for name in ("intensity", "return_number", "number_of_returns"):
        converted[name] = scan[name]
    return converted


CHANGES = {"intensity_times_16": brighter, "slope_of_20_percent": sloped, "feet": in_feet}


def lay_out(bench: Bench) -> Figures:
    bench.python(bench.data / "real_scans.py", "unpack", bench.folder)
    for name, change in CHANGES.items():
        (bench.folder / "aerial" / name).mkdir()
        for path in (bench.folder / "aerial/test").iterdir():
            change(laspy.read(path)).write(bench.folder / "aerial" / name / path.name)
    for split in ("train", "test"):
        rooms = ScanNet(bench.data / "data/layouts/scannet", test_rooms=(6, 7), split=split)
        for index, name in enumerate(rooms.ids):
            room = rooms.scene(index)
            fields = {key: room.fields[key] for key in ("color", "label")}
            io.write(bench.folder / "rooms" / split / f"{name}.ply", replace(room, fields=fields))
    return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="for the files and the runs")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    bench, seeds = Bench(args.data.resolve(), args.folder.resolve()), args.seeds
    bench.once("files", partial(lay_out, bench))
    clicks = [task for task in TASKS if task.endswith("clicks")]

    first = {f"{t} {seed}": partial(bench.segment, t, seed) for seed in seeds for t in TASKS}
    first |= {"rooms": partial(bench.rooms, seeds[0])}
    first |= {f"{task} pre-training": partial(bench.pretrain, task) for task in clicks}
    first |= {f"{task} forest": partial(bench.forest, task) for task in TASKS}
    second = {
        f"{task} pre-trained {seed}": partial(bench.segment, task, seed, True)
        for seed in seeds
        for task in clicks
    }
    second |= {"next tiles": partial(bench.next_tiles, seeds[0])}
    figures: dict[str, Figures] = {}
    with ThreadPoolExecutor(args.jobs) as pool:
        for jobs in (first, second):
            figures |= zip(jobs, pool.map(bench.once, jobs, jobs.values()), strict=True)

    def row(name: str, forest: float, runs: list[Figures]) -> list[object]:
        by_seed = ", ".join(f"{run['final']:.1f}" for run in runs)
        final, network, minutes = (
            fmean(run[key] for run in runs) for key in ("final", "network", "minutes")
        )
        return [name, forest, final, by_seed, network, minutes]

    rows = [
        row(name, figures[f"{task} forest"]["forest"], [figures[f"{name} {n}"] for n in seeds])
        for task in TASKS
        for name in ([task, f"{task} pre-trained"] if task in clicks else [task])
    ]
    rows.append(row("rooms", figures["rooms"]["forest"], [figures["rooms"]]))
    heads = ["Task", "Forest", "pcssl", "By seed", "Network alone", "Minutes"]
    print(tabulate(rows, heads, "github", floatfmt=".1f"))
    for task in clicks:
        print(f"Pre-training on {task}: {figures[f'{task} pre-training']['minutes']:.1f} minutes")
    print(f"aerial/dense at seed {seeds[0]}, on changed tiles: {figures['next tiles']}")


if __name__ == "__main__":
    main()
