"""The leak guard's recall, false merges and cost.

    python benchmarks/leaks.py objects --data modelnet40.npz   # key `points`: [B, N, 3]; `labels`
    python benchmarks/leaks.py objects --data FOLDER           # a subfolder for each class
    python benchmarks/leaks.py objects --points 1024           # generated ellipsoids
    python benchmarks/leaks.py scans --data FOLDER

Copies are made of a few of the clouds, and must be found among all of them.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pcssl import io
from pcssl.datasets import leaks
from pcssl.ops.filtering.denoising import denoise
from pcssl.ops.filtering.downsampling import downsample
from pcssl.ops.filtering.outliers import find_outliers

Clouds = list[np.ndarray]
Edit = Callable[[np.ndarray], np.ndarray]
rng = np.random.default_rng(0)


def radius(points: np.ndarray) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


def move(points: np.ndarray) -> np.ndarray:
    """Turned about any axis, rescaled, shifted and reordered."""
    turned = rng.permutation(points - points.mean(axis=0)) @ Rotation.random(rng=rng).as_matrix()
    return (turned + rng.normal(size=3) * radius(points)) * 10 ** rng.uniform(-2, 2)


def thin(share: float, method: str) -> Edit:
    return lambda points: points[downsample(points, round(share * len(points)), method, rng)]


def round_off(points: np.ndarray) -> np.ndarray:
    step = radius(points) / 500
    return np.round(points / step) * step


EDITS: dict[str, Edit] = {
    "same points": lambda points: points,
    "rounded to 0.2% of the radius": round_off,
    "jittered by 1% of the radius": lambda p: p + rng.normal(size=p.shape) * radius(p) / 100,
    "denoised": denoise,
    "outliers removed": lambda points: points[~find_outliers(points)],
    "99%, random": thin(0.99, "uniform"),
    "50%, random": thin(0.5, "uniform"),
    "50%, voxel": thin(0.5, "voxel"),
    "50%, farthest": thin(0.5, "farthest"),
    "10%, random": thin(0.1, "uniform"),
    "10%, voxel": thin(0.1, "voxel"),
    "10%, farthest": thin(0.1, "farthest"),
}


def ellipsoids(count: int, points: int) -> tuple[Clouds, np.ndarray]:
    """Three classes, within which the axes differ by up to 15%."""
    labels = np.arange(count) % 3
    axes = np.array([(1, 1, 1), (0.2, 0.2, 1), (1, 1, 0.2)])[labels]
    clouds = []
    for lengths in axes * rng.uniform(0.85, 1.15, axes.shape):
        directions = rng.normal(size=(points, 3))
        clouds.append(directions / np.linalg.norm(directions, axis=1, keepdims=True) * lengths)
    return clouds, labels


def read_clouds(path: Path) -> tuple[Clouds, np.ndarray]:
    if path.suffix == ".npz":
        arrays = np.load(path)
        return list(arrays["points"].astype(np.float64)), arrays["labels"]
    files = sorted(file for file in path.rglob("*") if file.suffix in io.READABLE)
    clouds = [io.read(file).points.astype(np.float64) for file in files]
    return clouds, np.array([file.parent.name for file in files])


def measure_objects(clouds: Clouds, labels: np.ndarray, copies: int) -> None:
    leaks.group_copies(
        [leaks.sketch_object(p) for p in (clouds[0], move(clouds[0]))], lambda _: clouds[0]
    )
    start = time.process_time()
    sketches = [leaks.sketch_object(points) for points in clouds]
    sketched = time.process_time()
    groups = leaks.group_copies(sketches, clouds.__getitem__)
    seconds = time.process_time() - sketched
    print(f"{len(clouds)} objects: {sketched - start:.1f} s to sketch, {seconds:.1f} s to group")
    merged = np.flatnonzero(groups != np.arange(len(groups)))
    across = (labels[merged] != labels[groups[merged]]).sum()
    print(
        f"{len(merged)} merges, {across} across classes; largest group {np.bincount(groups).max()}"
    )
    if not copies:
        return

    # Each original has one copy, so that no copy is found by way of another.
    kinds = [(name, moved) for name in EDITS for moved in (False, True)]
    rounds = -(-len(kinds) * copies // len(clouds))
    recalls = {}
    for batch in np.array_split(np.arange(len(kinds)), min(rounds, len(kinds))):
        originals = rng.permutation(len(clouds))[: len(batch) * copies].reshape(len(batch), -1)
        edited = [
            move(EDITS[name](clouds[row])) if moved else EDITS[name](clouds[row])
            for (name, moved), rows in zip([kinds[k] for k in batch], originals, strict=True)
            for row in rows
        ]
        added = [leaks.sketch_object(points) for points in edited]
        joined = leaks.group_copies(sketches + added, (clouds + edited).__getitem__)
        in_folder = joined[len(clouds) :].reshape(originals.shape) == joined[originals]
        matches = leaks.match_copies(added, edited.__getitem__, sketches).reshape(originals.shape)
        stored = (matches >= 0) & (joined[matches] == joined[originals])
        for row, kind in enumerate(batch):
            recalls[kinds[kind]] = in_folder[row].mean(), stored[row].mean()
    print("| Copy | Folder, in place | Folder, moved | Stored, in place | Stored, moved |")
    for name in EDITS:
        cells = [f"{recalls[name, moved][use]:.0%}" for use in (0, 1) for moved in (False, True)]
        print(f"| {name} | {' | '.join(cells)} |")
    for share in (0.5, 0.25):
        measure_siblings(clouds, sketches, share, copies)


def measure_siblings(clouds: Clouds, sketches: Clouds, share: float, copies: int) -> None:
    """Two independent thinnings of a cloud, which is itself absent."""
    originals = rng.permutation(len(clouds))[: 2 * copies]
    clouds, sketches, edited = list(clouds), list(sketches), []
    for place, row in enumerate(originals):
        sibling, clouds[row] = (thin(share, "uniform")(clouds[row]) for _ in range(2))
        sketches[row] = leaks.sketch_object(clouds[row])
        edited.append(move(sibling) if place >= copies else sibling)
    added = [leaks.sketch_object(points) for points in edited]
    joined = leaks.group_copies(sketches + added, (clouds + edited).__getitem__)
    in_folder = joined[len(clouds) :] == joined[originals]
    stored = leaks.match_copies(added, edited.__getitem__, sketches) == originals
    cells = [f"{half.mean():.0%}" for hits in (in_folder, stored) for half in np.split(hits, 2)]
    print(f"| each a random {share:.0%} | {' | '.join(cells)} |")


def halves(points: np.ndarray, overlap: float) -> tuple[np.ndarray, np.ndarray]:
    """Two tiles that have this share of the scan's points in common."""
    order = np.argsort(points[:, 0], kind="stable")
    end = round(len(points) * (1 + overlap) / 2)
    return points[order[:end]], points[order[end - round(overlap * len(points)) :]]


def strips(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    points = rng.permutation(points)
    return halves(points[::2], 0.2)[0], halves(points[1::2], 0.2)[1]


PAIRS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "rounded to millimetres": lambda points: (points, (points + 3e-4).round(3)),
    "10%, random": lambda points: (points, thin(0.1, "uniform")(points)),
    "10%, voxel": lambda points: (points, thin(0.1, "voxel")(points)),
    "jittered by 5 mm": lambda points: (points, points + rng.normal(0, 0.005, points.shape)),
    "moved": lambda points: (points, move(points)),
    "moved, 50%": lambda points: (points, move(thin(0.5, "uniform")(points))),
    "tiles with 20% in common": lambda points: halves(points, 0.2),
    "tiles with 2% in common": lambda points: halves(points, 0.02),
    "strips with no point in common": strips,
    "tiles that touch (should be 0)": lambda points: halves(points, 0),
}


def measure_scans(clouds: Clouds, copies: int) -> None:
    start = time.process_time()
    sketches = [leaks.sketch_scan(points) for points in clouds]
    sketched = time.process_time()
    overlaps = leaks.find_overlaps(sketches, clouds.__getitem__)
    print(
        f"{len(clouds)} scans of {sum(map(len, clouds)):,} points: {sketched - start:.1f} s to "
        f"sketch, {time.process_time() - sketched:.1f} s to search; overlaps: {overlaps}"
    )
    chosen = rng.permutation(len(clouds))[:copies]
    for name, make_pair in PAIRS.items() if copies else ():
        count = 0
        for row in chosen:
            pair = make_pair(clouds[row])
            count += len(
                leaks.find_overlaps([leaks.sketch_scan(p) for p in pair], pair.__getitem__)
            )
        print(f"| {name} | {count} of {len(chosen)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["objects", "scans"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--files", type=int, help="use this many, drawn at random")
    parser.add_argument("--points", type=int, default=1024, help="of a generated ellipsoid")
    parser.add_argument("--copies", type=int, default=50, help="of each kind")
    parser.add_argument("--noise", type=float, default=0, help="added to all clouds, in radii")
    args = parser.parse_args()
    if args.data:
        clouds, labels = read_clouds(args.data)
    else:
        clouds, labels = ellipsoids(args.files or 1000, args.points)
    rows = np.sort(rng.permutation(len(clouds))[: args.files])
    clouds, labels = [clouds[row] for row in rows], labels[rows]
    if args.noise:
        clouds = [p + rng.normal(size=p.shape) * args.noise * radius(p) for p in clouds]
    if args.kind == "objects":
        measure_objects(clouds, labels, args.copies)
    else:
        measure_scans(clouds, args.copies)


if __name__ == "__main__":
    main()
