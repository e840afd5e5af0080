"""Three quickstarts on two nodes on loopback: each unbroken, then with each rank killed once.

Usage: python benchmarks/two_nodes.py FOLDER
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from compare_runs import require_same_run

LAUNCHER = Path(__file__).resolve().parents[1] / "tools" / "dist_train.sh"
# For each recipe: the node whose rank is killed, and the line of the log that it waits for.
KILLS = {
    "pointsd": [(1, "stage1: feature spread"), (0, "stage2: epoch 5/")],
    "crosspoint": [(0, "main: epoch 2/"), (1, "main: epoch 5/")],
    "classification": [(1, "main: epoch"), (0, "scratch: epoch")],
}


def run_job(recipe: str, folder: Path, kills: list[tuple[int, str]], options: list[str]) -> None:
    command = [str(LAUNCHER), f"{recipe}/quickstart", "1", "--work-dir", str(folder), *options]
    job = {"NNODES": "2", "PYTHON": sys.executable, "GLOO_SOCKET_IFNAME": "lo"}
    log = folder.with_suffix(".log")
    with log.open("w") as output:
        nodes = [
            subprocess.Popen(
                command,
                env={**os.environ, **job, "OMP_NUM_THREADS": "1", "NODE_RANK": str(node)},
                stdout=output,
                stderr=output,
            )
            for node in range(2)
        ]
    for node, line in kills:
        while line not in log.read_text() and nodes[node].poll() is None:
            time.sleep(0.1)
        time.sleep(2)
        psutil.Process(nodes[node].pid).children()[0].kill()
    if any([node.wait() for node in nodes]):
        raise SystemExit(f"The job failed; see {log}")


def main() -> None:
    root = Path(sys.argv[1])
    root.mkdir(parents=True)
    for recipe, kills in KILLS.items():
        unbroken, broken = root / recipe, root / f"{recipe}_killed"
        options = ["--cfg-options", "default_hooks.checkpoint.interval=1"]
        if recipe == "classification":
            options += ["--pretrained", str(root / "pointsd/final.pth")]
        run_job(recipe, unbroken, [], options)
        run_job(recipe, broken, kills, options)
        print(f"{recipe}: after {len(kills)} kills, {require_same_run(unbroken, broken)}.")
        print((unbroken / "metrics.json").read_text(), flush=True)


if __name__ == "__main__":
    main()
