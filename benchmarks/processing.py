"""Measure denoising, contour sampling and upsampling on shapes whose true surface is known.

Usage: python benchmarks/processing.py JOB, where JOB is one of
    quality BUNNY.ply
    clean SHAPES.npz (with `points` of shape [shapes, points, 3], each in the unit ball)
    upsampling BUNNY.ply PU_NET.pth
    scaling
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from measure_command import measured
from tabulate import tabulate

from pcssl import io, ops
from pcssl.ops.filtering.graphs import nearest
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud

_CANDIDATES, _SCORED = 24, 10_000


def diagonal(points: np.ndarray) -> float:
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def surface_error(mesh: trimesh.Trimesh, points: np.ndarray) -> float:
    """The mean squared distance of up to 10,000 of the points to the mesh's triangles."""
    max_edge = mesh.scale / 60
    vertices, faces = trimesh.remesh.subdivide_to_size(mesh.vertices, mesh.faces, max_edge)[:2]
    triangles, points = vertices[faces], np.random.default_rng(0).permutation(points)[:_SCORED]
    rows = nearest(points, triangles.mean(axis=1), _CANDIDATES)[1]
    repeated = points.repeat(_CANDIDATES, axis=0)
    gaps = trimesh.triangles.closest_point(triangles[rows.ravel()], repeated) - repeated
    return float(np.nanmin((gaps**2).sum(axis=1).reshape(rows.shape), axis=1).mean())


def sample(mesh: trimesh.Trimesh, count: int) -> np.ndarray:
    return np.asarray(trimesh.sample.sample_surface(mesh, count, seed=0)[0])


def with_noise(points: np.ndarray, percent: float, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(points, percent / 100 * diagonal(points))


def load(path: Path) -> trimesh.Trimesh:
    cloud = io.read(path)
    return trimesh.Trimesh(cloud.points, cloud.faces, process=False)


def quality(bunny: Path) -> None:
    mesh, cube, rows = load(bunny), trimesh.creation.box(), []
    shapes = {"Bunny": (mesh, mesh.vertices), "Cube": (cube, sample(cube, 30_000))}
    for name, (surface, clean) in shapes.items():
        for percent in (0, 0.1, 0.25, 0.5, 1, 2):
            noisy, size = with_noise(clean, percent), diagonal(clean)
            row = [name, f"{percent}%", f"{100 * ops.estimate_noise(noisy) / size:.3f}%"]
            for method in ("planes", "laplacian"):
                result = ops.denoise(noisy, method)
                moved = np.sqrt(((result - noisy) ** 2).sum(axis=1).mean()) / size
                errors = [surface_error(surface, points) for points in (result, noisy)]
                effect = f"{errors[0] / errors[1] - 1:+.1%}" if percent else f"moved {moved:.4%}"
                row.append(f"{effect}; {diagonal(result) / size - 1:+.2%}")
            rows.append([*row, f"{diagonal(noisy) / size - 1:+.2%}"])
    print(tabulate(rows, ["Shape", "Noise", "Estimate", "planes", "laplacian", "Noisy"], "github"))
    sizes = [diagonal(ops.denoise(with_noise(mesh.vertices, 0.5, seed))) for seed in range(20)]
    changes = np.sort(sizes) / diagonal(mesh.vertices) - 1
    print("The bunny's diagonal at 0.5%, by draw:", *(f"{change:+.2%}" for change in changes))

    points = sample(cube, 30_000)
    at_edge = np.sort(abs(points), axis=1)[:, 1] > 0.5 - 0.03
    for method in ("contour", "farthest", "voxel", "uniform"):
        share = at_edge[ops.downsample(points, 1000, method)].mean()
        print(f"{method}: {share:.1%} of 1,000 points lie within 3% of a side of a cube's edge")


def clean_shapes(archive: Path) -> None:
    """How far denoising moves shapes that have no noise."""
    shapes = np.load(archive)["points"].astype(np.float64)
    moves = np.array(
        [np.sqrt(((ops.denoise(shape) - shape) ** 2).sum(axis=1).mean()) for shape in shapes]
    )
    print(f"Of {len(shapes):,} shapes, {np.mean(moves == 0):.1%} stay as they are.")
    for limit in (0.005, 0.01):
        print(f"{np.mean(moves > limit):.2%} move by over {limit:.1%} of their radius (RMS).")


def upsampling(bunny: Path, checkpoint: Path) -> None:
    mesh = load(bunny)
    sparse, truth = sample(mesh, 2000), sample(mesh, 50_000)[2000:]
    step = TRANSFORMS.build({"type": "Upsample", "ratio": 4, "checkpoint": checkpoint})
    clouds = {
        "the 2,000 points": sparse,
        "midpoints": (sparse[:, None] + sparse[nearest(sparse, sparse, 4)[1]]).reshape(-1, 3) / 2,
        "PU-Net": step(PointCloud(sparse), np.random.default_rng(0)).points,
        "8,000 true points": sample(mesh, 8000),
    }
    for name, points in clouds.items():
        errors = surface_error(mesh, points), (nearest(truth, points, 1)[0] ** 2).mean()
        off, gaps = np.sqrt(errors) / mesh.scale
        print(f"{name}: RMS distance to the surface {off:.3%}, and from it {gaps:.3%}")


def scaling() -> None:
    """The whole command, on a torus whose noise is below and far above its spacing."""
    torus = trimesh.creation.torus(1, 0.4, 256, 128)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.ply"), Path(folder, "out.ply")
        for percent in (0.01, 0.5):
            for count in (100_000, 300_000, 1_000_000):
                io.write(source, noisy := with_noise(sample(torus, count), percent))
                seconds, peak = measured("process", source, target, "--denoise")
                error = surface_error(torus, io.read(target).points)
                cost = f"{seconds:.1f} s, {peak:,.0f} MB"
                change = error / surface_error(torus, noisy) - 1
                print(f"{count:,}, {percent}%: {cost}, error {change:+.1%}")


def main() -> None:
    jobs: dict[str, Any] = {
        "quality": quality,
        "clean": clean_shapes,
        "upsampling": upsampling,
        "scaling": scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=jobs)
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args()
    jobs[args.what](*args.files)


if __name__ == "__main__":
    main()
