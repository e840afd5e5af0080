"""How well regression/folder measures the height of generated rods, with its defaults.

Writes the rods and the run into a new folder.
"""

import argparse
from pathlib import Path

import numpy as np

from pcssl import apis, io


def write_rods(folder: Path, count: int, seed: int, points: int = 1024) -> np.ndarray:
    """Upright open cylinders at random places, with a labels.csv of their heights in metres."""
    rng = np.random.default_rng(seed)
    heights, lines = rng.uniform(0.5, 2.0, count), ["file,value"]
    for number, height in enumerate(heights):
        radius, angles = rng.uniform(0.05, 0.3), rng.uniform(0, 2 * np.pi, points)
        rod = [radius * np.cos(angles), radius * np.sin(angles), rng.uniform(0, height, points)]
        io.write(folder / f"rod{number}.ply", np.column_stack(rod) + rng.uniform(-10, 10, 3))
        lines.append(f"rod{number}.ply,{height}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return heights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the rods")
    args = parser.parse_args()
    heights = write_rods(args.folder / "rods", 200, args.seed)
    scores = apis.train(
        "regression/folder", data=args.folder / "rods", work_dir=args.folder / "run"
    )
    print(", ".join(f"{key} {value:.4f}" for key, value in scores.items()))
    print(f"The MAE is {scores['MAE'] / heights.std():.1%} of the deviation, {heights.std():.4f}.")


if __name__ == "__main__":
    main()
