"""Everything that needs a GPU, in under 10 minutes and with no network.

Runs the GPU tests, the benchmarks and a real training, and leaves each part's log in OUT.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from time import monotonic

import torch

ROOT = Path(__file__).resolve().parents[1]


def parts(out: Path, data: Path | None) -> dict[str, tuple[int, list[object]]]:
    """Each one's limit in seconds, and its arguments to Python."""
    speed: list[object] = ["benchmarks/speed.py", *([data] if data else [])]
    speed += ["--rounds", 3, "--threads", 4]
    recipe: list[object] = ["pointsd/quickstart"]
    if data:
        recipe = ["pointsd/modelnet40_cpu", "--data", data / "modelnet40"]
    return {
        "tests": (110, ["-m", "pytest", "-q", "-n", 6, "-k", "on_a_gpu"]),
        "training": (170, ["-m", "pcssl", "train", *recipe, "--work-dir", out / "run"]),
        "speed": (130, speed),
        "compiled": (180, [*speed, "--compile", "--only", "Point-MAE", "PointSD"]),
    }


def run(log: Path, limit: int, arguments: list[object]) -> str:
    command = [sys.executable, "-u", *map(str, arguments)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    with log.open("w") as file:
        try:
            ended = subprocess.run(
                command, cwd=ROOT, env=offline, stdout=file, stderr=file, timeout=limit
            )
        except subprocess.TimeoutExpired:
            return "cut off"
    return "failed" if ended.returncode else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, help="as for speed.py; without it, generated shapes")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    args.out.mkdir(parents=True, exist_ok=True)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    results = []
    for name, part in parts(args.out.resolve(), args.data and args.data.resolve()).items():
        started, log = monotonic(), args.out / f"{name}.log"
        results.append(run(log, *part))
        print(f"\n{name}: {results[-1]} after {monotonic() - started:.0f} s")
        print(*log.read_text().splitlines()[-15:], sep="\n", flush=True)
    sys.exit(set(results) != {"passed"})


if __name__ == "__main__":
    main()
