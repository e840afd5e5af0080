"""Everything that needs a GPU, in under 10 minutes and with no network.

Runs the GPU tests, a real training and the benchmarks, and leaves each part's log in OUT, with the
training's scores and report. What is still running when the time is up is cut off, and said to be.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import torch

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 570


def parts(run: Path, data: Path | None) -> dict[str, list[object]]:
    """Each one's arguments to Python."""
    tests = [
        path for path in ROOT.glob("tests/**/test_*.py") if "test_on_a_gpu" in path.read_text()
    ]
    speed: list[object] = ["benchmarks/speed.py", *([data] if data else [])]
    speed += ["--rounds", 3, "--threads", 4]
    recipe: list[object] = ["pointsd/quickstart"]
    if data:
        recipe = ["pointsd/modelnet40_cpu", "--data", data / "modelnet40"]
    return {
        "tests": ["-m", "pytest", "-q", "-n", 6, "-k", "on_a_gpu", *tests],
        "speed": speed,
        "sparse": ["benchmarks/sparse_unet.py", *([data] if data else [])],
        "training": ["-m", "pcssl", "train", *recipe, "--work-dir", run],
        "compiled": [*speed, "--compile", "--only", "Point-MAE", "PointSD"],
    }


def run_part(arguments: list[object], log: Path, limit: float) -> str:
    command = [sys.executable, "-u", *map(str, arguments)]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": path}
    with log.open("w") as file:
        child = subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=file, stderr=file, start_new_session=True
        )
        try:
            return "failed" if child.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            return "cut off"
        finally:  # its workers too, which would disturb the next timings
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--data", type=Path, help="as for speed.py; without it, generated shapes")
    parser.add_argument("--only", nargs="+", help="tests, speed, sparse, training or compiled")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    args.out.mkdir(parents=True, exist_ok=True)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    results, deadline = [], monotonic() + SECONDS
    with TemporaryDirectory() as run:
        for name, arguments in parts(Path(run), args.data and args.data.resolve()).items():
            if name in (args.only or [name]):
                started, log = monotonic(), args.out / f"{name}.log"
                results.append(run_part(arguments, log, deadline - started))
                print(f"\n{name}: {results[-1]} after {monotonic() - started:.0f} s")
                print(*log.read_text().splitlines()[-15:], sep="\n", flush=True)
        for path in (Path(run, name) for name in ("metrics.json", "report.html")):
            if path.exists():
                shutil.copy(path, args.out)
    sys.exit(set(results) != {"passed"})


if __name__ == "__main__":
    main()
