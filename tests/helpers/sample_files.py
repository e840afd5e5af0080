"""Files of the formats that pcssl does not write."""

import h5py
import numpy as np
import pytest

MAP = np.array([500_000, 5_000_000, 300])


def save_e57(path):
    pye57 = pytest.importorskip("pye57")
    scan = {
        f"cartesian{axis}": np.array(values, float)
        for axis, values in zip("XYZ", ([1, 2, 3], [0, 0, 1], [5, 6, 7]), strict=True)
    }
    scan |= {"intensity": np.float32([0.25, 0.5, 1]), "cartesianInvalidState": np.int8([0, 2, 0])}
    scan |= {f"color{name}": np.uint8([255, 0, 51]) for name in ("Red", "Green", "Blue")}
    with pye57.E57(str(path), "w") as archive:
        archive.write_scan_raw(scan)
        archive.write_scan_raw(
            scan, rotation=np.array([0.5**0.5, 0, 0, 0.5**0.5]), translation=MAP * 1.0
        )


def save_arrays(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as archive:
            archive.update({f"scan/{key}": value for key, value in arrays.items()})
