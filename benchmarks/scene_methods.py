"""The folder recipes that pre-train on scenes, side by side on real streets and airborne tiles.

DATA and FOLDER are those of real_scans.py. Each method learns from a task's training scans without
their labels. A linear probe is fitted on four fifths of them with all labels, and scored on the
rest. Then a segmenter learns from the clicks, and is scored on the test scans.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from real_scans import SEGMENT, Bench, Figures
from tabulate import tabulate


def probe(bench: Bench, method: str, site: str) -> Figures:
    recipe, run = f"{method}/folder", f"runs/{site}/{method}"
    minutes = bench.train(recipe, f"{site}/clicks", run, 0)
    where = "--data", f"{site}/dense", "--work-dir", f"{run}-probe"
    bench.python("-m", "pcssl", "test", recipe, f"{run}/final.pth", *where)
    scores = json.loads((bench.folder / f"{run}-probe/metrics.json").read_text())
    keys = {"probe": "linear/mIoU", "untrained": "linear/untrained_mIoU"}
    return {name: scores[key] for name, key in keys.items()} | {"minutes": minutes}


def clicks(bench: Bench, method: str, site: str) -> Figures:
    start, task = f"runs/{site}/{method}", f"{site}/clicks"
    bench.train(SEGMENT, task, f"{start}-clicks", 0, "--pretrained", f"{start}/final.pth")
    return {"clicks": bench.score(f"{start}-clicks/final.pth", task)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=["masked_scene_contrast", "sonata"])
    parser.add_argument("--sites", nargs="+", default=["street", "aerial"])
    parser.add_argument("--probes-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread")
    args = parser.parse_args()
    bench = Bench(args.data.resolve(), args.folder.resolve())
    bench.folder.mkdir(parents=True, exist_ok=True)
    if not (bench.folder / "street").exists():
        bench.python(bench.data / "real_scans.py", "unpack", ".")

    def row(pair: tuple[str, str]) -> dict[str, object]:
        figures: dict[str, object] = {"method": pair[0], "scans": pair[1]}
        for step in (probe,) if args.probes_only else (probe, clicks):
            figures |= bench.once(" ".join([*pair, step.__name__]), partial(step, bench, *pair))
        return figures

    with ThreadPoolExecutor(args.jobs) as pool:
        pairs = [(method, site) for site in args.sites for method in args.methods]
        print(tabulate(pool.map(row, pairs), "keys", "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
