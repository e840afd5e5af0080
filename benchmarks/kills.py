"""Kill the quickstart at 20 random moments, resuming each time, and compare with an unbroken run.

Usage: python benchmarks/kills.py FOLDER [SEED]
"""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from compare_runs import require_same_run

TRAIN = [sys.executable, "-m", "pcssl", "train", "pointsd/quickstart", "--work-dir"]
# Every three seconds, so that most states lie within an epoch.
RESUME = ["--resume", "--cfg-options", "default_hooks.checkpoint.minutes=0.05"]


def kill_once(folder: Path, is_due: Callable[[str], bool], delay: float) -> str:
    """Start the run, and kill it `delay` seconds after its output is due. Returns its last line."""
    log = folder.with_suffix(".log")
    with log.open("w") as output, subprocess.Popen([*TRAIN, folder, *RESUME], stdout=output) as run:
        while not is_due(log.read_text()) and run.poll() is None:
            time.sleep(0.001)
        time.sleep(delay)
        if run.poll() is not None:
            raise SystemExit(f"The run ended before it was killed; see {log}")
        run.kill()
    return (log.read_text().splitlines() or [""])[-1]


def main() -> None:
    root, rng = Path(sys.argv[1]), random.Random(int(sys.argv[2]) if sys.argv[2:] else 0)
    unbroken, broken, started = root / "unbroken", root / "broken", time.monotonic()
    subprocess.run([*TRAIN, unbroken], stdout=subprocess.DEVNULL, check=True)
    whole = time.monotonic() - started

    def after(share: float, *texts: str) -> tuple[str, Callable[[str], bool], float]:
        delay = rng.uniform(0, share * whole)
        return (
            f"{delay:.1f} s after {texts[0]!r}",
            lambda output: any(text in output for text in texts),
            delay,
        )

    def saving(stage: str) -> tuple[str, Callable[[str], bool], float]:
        def is_due(output: str) -> bool:  # by its first line, a run has removed older such files
            return bool(output) and any((broken / stage).glob(".resume.pth.*.partial"))

        return f"as {stage} saves", is_due, rng.uniform(0, 0.01)

    moments = [after(0.01, "stage1: Point")]
    for stage, count in (("stage1", 4), ("stage2", 7)):
        training = (f"{stage}: resuming", f"{stage}: epoch")
        stage_moments = [after(0.05, *training) for _ in range(count)] + [saving(stage)]
        moments += [saving(stage), *rng.sample(stage_moments, len(stage_moments))]
    moments += [after(0.02, "scoring on") for _ in range(3)] + [after(0.01, "Drawing")]
    for number, (title, is_due, delay) in enumerate(moments, 1):
        last = kill_once(broken, is_due, delay)
        torn = ", leaving a file half written" if any(broken.rglob("*.partial")) else ""
        print(f"{number:2}. Killed {title}{torn}. Last line: {last}", flush=True)
    subprocess.run([*TRAIN, broken, *RESUME], stdout=subprocess.DEVNULL, check=True)
    print(f"After {len(moments)} kills, {require_same_run(unbroken, broken)}.")


if __name__ == "__main__":
    main()
