"""The rates of `embed` on objects, and of `predict` on a scan, on the default device.

Usage: python benchmarks/inference.py [--objects CHECKPOINT TEST.npz] [--scan CHECKPOINT SCAN].
The scan, a LAS or LAZ file, is laid side by side up to `--points`. Each rate is of a second call.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from mosaic import write_mosaic
from timing import seconds

import pcssl
from pcssl.apis import embed, predict
from pcssl.runtime.devices import default_device


def report(title: str, count: int, work: Callable[[], object]) -> None:
    first, second = seconds(work), seconds(work)
    print(f"{title}: {count / second:,.0f} a second. {count:,} take {first:.2f}, {second:.2f} s")


def objects(checkpoint: Path, archive: Path, folder: Path) -> None:
    clouds = np.tile(np.load(archive)["points"].astype(np.float32), (4, 1, 1))
    encoder = pcssl.load_encoder(checkpoint).to(default_device())
    report("Encoder.embed, objects from memory", len(clouds), partial(encoder.embed, clouds))
    few = clouds[: len(clouds) // 4]
    for number, cloud in enumerate(few):
        np.save(folder / f"{number}.npy", cloud)
    report("embed, objects from files", len(few), partial(embed, checkpoint, folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", nargs=2, type=Path)
    parser.add_argument("--scan", nargs=2, type=Path)
    parser.add_argument("--points", type=int, default=2_000_000)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        if args.objects:
            objects(args.objects[0], args.objects[1], Path(folder))
        if args.scan:
            source, out = Path(folder, "scan.las"), Path(folder, "labelled.las")
            write_mosaic(args.scan[1:], args.points, source)
            report("predict, points", args.points, partial(predict, args.scan[0], source, out))


if __name__ == "__main__":
    main()
