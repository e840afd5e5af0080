"""Checks that Open3D, PDAL and laspy read what pcssl writes, in every format that they know.

    python benchmarks/writers.py [--open3d-python PYTHON] [--pdal PDAL]

Each cloud is written by `pcssl.io.write`, and again by `process --normals`. A cell says what the
other program got wrong, if anything. A program that is not installed is left out.
"""

import argparse
import logging
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pandas as pd
from tabulate import tabulate

from pcssl import apis, io
from pcssl.structures import PointCloud

Arrays = dict[str, np.ndarray]

PLACES = {"local": (3, -2, 1), "map": (512_000, 5_412_000, 250)}
TOLERANCES = {"points": 1e-5, "color": 1.01 / 255, "normal": 1e-5, "classification": 0}
# What each program is able to read from each format.
EVERYTHING = ("points", "color", "normal", "classification")
SCOPES: dict[str, dict[str, tuple[str, ...]]] = {
    "Open3D": {".ply": EVERYTHING[:3], ".pcd": EVERYTHING[:3], ".xyz": EVERYTHING[:1]},
    "PDAL": {
        **dict.fromkeys((".las", ".laz", ".ply", ".csv"), EVERYTHING),
        ".pcd": ("points", "classification"),
    },
    "laspy": dict.fromkeys((".las", ".laz"), EVERYTHING),
}
_OPEN3D = """
import sys, numpy, open3d
cloud = open3d.io.read_point_cloud(sys.argv[1])
numpy.savez(sys.argv[2], points=cloud.points, color=cloud.colors, normal=cloud.normals)
"""


def read_by_open3d(python: str, path: Path) -> Arrays:
    """In a process of its own, since it may need an environment of its own."""
    result = path.with_name("open3d.npz")
    subprocess.run([python, "-c", _OPEN3D, path, result], check=True, capture_output=True)
    with np.load(result) as arrays:
        return dict(arrays)


def read_by_pdal(pdal: str, path: Path) -> Arrays:
    result = path.with_name("pdal.txt")
    command = [pdal, "translate", str(path), str(result), "--writers.text.precision=8"]
    subprocess.run(command, check=True, capture_output=True)
    table = pd.read_csv(result).rename(columns=str.lower)
    normal = ["nx", "ny", "nz"] if "nx" in table else ["normalx", "normaly", "normalz"]
    colors = table.reindex(columns=["red", "green", "blue"]).to_numpy()
    return {
        "points": table[["x", "y", "z"]].to_numpy(),
        "color": colors / (255 if path.suffix == ".ply" else 65535),
        "normal": table.reindex(columns=normal).to_numpy(),
        "classification": table.reindex(columns=["classification"]).to_numpy()[:, 0],
    }


def read_by_laspy(path: Path) -> Arrays:
    data = laspy.read(path)
    is_valid = data.header.global_encoding.wkt and np.min(data.return_number) == 1
    return {
        "points": data.xyz if is_valid else np.empty(0),
        "color": np.c_[data.red, data.green, data.blue] / 65535,
        "normal": np.c_[data.NormalX, data.NormalY, data.NormalZ],
        "classification": np.array(data.classification),
    }


def written_files(folder: Path) -> Iterator[tuple[str, Path, Arrays]]:
    """Each case's name, its file, and what that should hold."""
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(500, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    fields: Arrays = {
        "color": (rng.integers(0, 65536, (500, 3)) / 65535).astype(np.float32),
        "normal": normals,
        "classification": rng.integers(1, 7, 500).astype(np.uint8),
    }
    for place, offset in PLACES.items():
        for suffix in sorted({suffix for scope in SCOPES.values() for suffix in scope}):
            new, copy = (folder / f"{place}_{name}{suffix}" for name in ("new", "copy"))
            io.write(new, cloud := PointCloud(5 * normals + offset, fields))
            yield f"{place}, new", new, {"points": cloud.points, **fields}
            apis.process(new, copy, normals=True)
            estimated = {"normal": io.read(copy).fields["normal"]}
            yield f"{place}, processed", copy, {"points": cloud.points, **fields, **estimated}


def verdict(reader: Callable[[Path], Arrays], path: Path, truth: Arrays) -> str:
    try:
        arrays = reader(path)
    except subprocess.CalledProcessError:
        return "refused"
    wrong = [
        name
        for name, values in truth.items()
        if arrays[name].shape != values.shape
        or not np.abs(arrays[name] - values.astype(np.float64)).max() <= TOLERANCES[name]
    ]
    return f"wrong {', '.join(wrong)}" if wrong else "ok"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open3d-python", default=sys.executable, help="one that has Open3D")
    parser.add_argument("--pdal", default="pdal", help="PDAL's command")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    readers: dict[str, Callable[[Path], Arrays]] = {"laspy": read_by_laspy}
    if not subprocess.run([args.open3d_python, "-c", "import open3d"], check=False).returncode:
        readers["Open3D"] = partial(read_by_open3d, args.open3d_python)
    if shutil.which(args.pdal):
        readers["PDAL"] = partial(read_by_pdal, args.pdal)
    rows = []
    with TemporaryDirectory() as folder:
        for case, path, truth in written_files(Path(folder)):
            cells = [
                verdict(reader, path, {name: truth[name] for name in scope})
                if (scope := SCOPES[program].get(path.suffix))
                else ""
                for program, reader in readers.items()
            ]
            rows.append([path.suffix, case, *cells])
    print(tabulate(sorted(rows), ["Format", "Cloud", *readers], "pipe"))


if __name__ == "__main__":
    main()
