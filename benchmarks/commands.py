"""Every command beside the fastest peer that is installed, on real scans, in one table.

Usage: python benchmarks/commands.py DATA --scenes SCENES.pth --objects OBJECTS.pth [--only WORD…]
The checkpoints are of semantic_segmentation/folder on airborne scans, and of classification/folder.
DATA is as for real_scans.py. The peers are open3d, polars, pgeof, spconv and PDAL's program.
"""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ[variable] = "1"

import argparse  # noqa: E402
from pathlib import Path  # noqa: E402
from statistics import median  # noqa: E402
from tempfile import TemporaryDirectory  # noqa: E402

from command_jobs import Job, Workbench  # noqa: E402
from tabulate import tabulate  # noqa: E402
from timing import seconds  # noqa: E402

from pcssl.runtime.progress import log_level  # noqa: E402


def row_of(job: Job, cores: set[int], rounds: int) -> dict[str, str]:
    """The medians, timed in turn after a first call, and on one core unless `all_cores`."""
    works, times = {"": job.ours, **job.peers}, dict[str, list[float]]()
    for _ in range(1 + rounds):
        for name, work in works.items():
            pin(cores if job.all_cores and not name else {min(cores)})
            times.setdefault(name, []).append(seconds(work))
    ours, *theirs = (median(values[1:]) for values in times.values())
    peers = sorted(zip(theirs, job.peers, strict=True))
    return {
        "Work": job.title,
        "pcssl, s": f"{ours:.3g}",
        "Peers, s": "; ".join(f"{name} {time:.3g}" for time, name in peers),
        "Share of the first": f"{ours / peers[0][0]:.2f}" if peers else "",
        "Goal": f"{job.goal:.2g}" if job.goal and peers else "",
    }


def pin(cores: set[int]) -> None:
    """Some peers start threads whatever the environment says."""
    import torch

    torch.set_num_threads(len(cores))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scenes", type=Path, required=True)
    parser.add_argument("--objects", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=[""], help="words of the rows' titles")
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cores, rows = os.sched_getaffinity(0), []
    with TemporaryDirectory() as folder, log_level("ERROR"):
        os.environ["PCSSL_CACHE"] = str(Path(folder, "cache"))
        bench = Workbench(args.data, Path(folder), args.scenes, args.objects, args.points)
        for job in bench.jobs():
            if any(word in job.title for word in args.only):
                rows.append(row_of(job, cores, args.rounds))
                print(*rows[-1].values(), sep=" | ", flush=True)
    print("\n" + tabulate(rows, "keys", "pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
