"""What --orientation gains on turned objects, without pre-training.

Turns every file of the draws that own_data.py left in a folder, about z or freely.
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.transform import Rotation

from pcssl import apis, io


def write_turned(draw: Path, folder: Path, freely: bool) -> None:
    rng = np.random.default_rng(0)
    for path in sorted(draw.glob("*/*/*.ply")):
        vector = rng.standard_normal(4) * (1 if freely else np.array([0, 0, 1, 1]))
        turned = Rotation.from_quat(vector).apply(io.read(path).points)
        io.write(folder / path.relative_to(draw), turned)


def accuracy(folder: Path, orientation: str) -> float:
    run, options = folder / orientation, {"auto.orientation": orientation}
    apis.train("classification/folder", data=folder / "labelled", work_dir=run, cfg_options=options)
    rows = apis.predict(run / "final.pth", folder / "new").rows
    return 100 * fmean(Path(row.file).parent.name == row.label for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    scores: dict[tuple[str, str], list[float]] = {}
    for draw in sorted(parser.parse_args().folder.glob("draw*")):
        for turn, fitting in (("about z", "upright"), ("freely", "any")):
            with TemporaryDirectory() as scratch:
                write_turned(draw, Path(scratch), turn == "freely")
                for option in ("fixed", fitting):
                    scores.setdefault((turn, option), []).append(accuracy(Path(scratch), option))
    for (turn, option), values in scores.items():
        print(f"Turned {turn}, --orientation {option}: {fmean(values):.1f}")


if __name__ == "__main__":
    main()
