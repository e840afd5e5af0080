"""Damaged, oversized and overreaching files."""

import json
import struct
import tracemalloc
from types import SimpleNamespace

import h5py
import numpy as np
import pypcd4
import pytest
import trimesh
from sample_files import save_arrays, save_e57

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.io import faults
from pcssl.structures import PointCloud


def test_no_other_file_is_opened(tmp_path):
    np.arange(9.0).tofile(tmp_path / "other.raw")
    save_arrays(tmp_path / "other.h5", points=np.eye(3))
    with h5py.File(tmp_path / "link.h5", "w") as archive:
        archive["points"] = h5py.ExternalLink(tmp_path / "other.h5", "scan/points")
    with h5py.File(tmp_path / "store.h5", "w") as archive:
        archive.create_dataset("points", (3, 3), "f8", external=[(tmp_path / "other.raw", 0, 72)])
    layout = json.dumps({"buffers": [{"uri": "other.raw", "byteLength": 72}]}).encode()
    (tmp_path / "a.glb").write_bytes(
        b"glTF" + struct.pack("<III4s", 2, 20 + len(layout), len(layout), b"JSON") + layout
    )
    for name, message in (
        ("link.h5", r"holds \[\]"),
        ("store.h5", "in another file"),
        ("a.glb", "outside it"),
    ):
        with pytest.raises(PcsslError, match=message):
            io.read(tmp_path / name)


@pytest.fixture
def samples(tmp_path):
    """A small file of every format."""
    cloud = PointCloud(np.random.default_rng(0).random((50, 3)), {"label": np.arange(50)})
    for suffix in io.WRITABLE:
        io.write(tmp_path / f"a{suffix}", cloud)
    for name in ("a.off", "a.obj", "a.stl", "a.glb"):
        trimesh.creation.box().export(tmp_path / name)
    trimesh.creation.box().export(tmp_path / "text.stl", file_type="stl_ascii")
    trimesh.creation.box().export(tmp_path / "text.ply", encoding="ascii")
    trimesh.creation.box().export(tmp_path / "mesh.ply")
    stored = pypcd4.PointCloud.from_xyz_points(cloud.points.round(1))
    stored.save(tmp_path / "text.pcd", pypcd4.Encoding.ASCII)
    stored.save(tmp_path / "packed.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    for name in ("a.npz", "a.h5"):
        save_arrays(tmp_path / name, points=cloud.points)
    save_e57(tmp_path / "a.e57")
    return sorted(tmp_path.iterdir())


def test_a_truncated_file_is_refused_wherever_its_format_can_tell(samples):
    for path in samples:
        contents = path.read_bytes()
        for share in (
            (0, 0.1, 0.5, 0.9) if path.suffix not in (".obj", ".csv", ".xyz", ".txt") else (0,)
        ):
            path.write_bytes(contents[: int(share * len(contents))])
            with pytest.raises(PcsslError, match=path.name):
                io.read(path)


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_finite_cloud_or_a_clear_error(samples):
    rng = np.random.default_rng(0)
    for path in samples:
        if path.suffix in (".h5", ".laz"):  # their libraries' compiled parsers are not ours to fuzz
            continue
        contents = path.read_bytes()
        for _ in range(60):
            damaged = bytearray(contents)
            for place in rng.integers(0, min(len(contents), rng.choice([250, 9999])), 3):
                damaged[place : place + rng.integers(0, 3)] = bytes(
                    [rng.choice([*b"0129-.,;e \n#\xff\0"])]
                )
            path.write_bytes(damaged)
            try:
                cloud = io.read(path)
            except PcsslError as error:
                assert path.name in str(error) and "\n" not in str(error)
            else:
                assert np.isfinite(cloud.points).all()
                assert all(len(values) == len(cloud) for values in cloud.fields.values())


def test_a_header_that_claims_too_much_is_refused_without_allocating(samples, tmp_path):
    huge = 90_000_000
    for name, old, new in (
        ("a.ply", b"vertex 50", b"vertex %d" % huge),
        ("text.ply", b"face 12", b"face %d" % huge),
        ("a.pcd", b"POINTS 50", b"POINTS %d" % huge),
        ("packed.pcd", b"POINTS 50", b"POINTS %d" % huge),
        ("a.off", b"8 12", b"%d 12" % huge),
        ("a.npy", b"(50,), }      ", b"(%d,), }" % huge),
        ("a.stl", struct.pack("<I", 12), struct.pack("<I", huge)),
        ("a.las", struct.pack("<Q", 50), struct.pack("<Q", huge)),
        ("a.laz", struct.pack("<Q", 50), struct.pack("<Q", huge)),
    ):
        path = tmp_path / name
        io.read(path)
        assert old in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(old, new, 1))
        tracemalloc.start()
        with pytest.raises(PcsslError, match=name):
            io.read(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100e6


def test_the_limits_are_enforced(samples, tmp_path, monkeypatch):
    with (tmp_path / "huge.xyz").open("wb") as stream:
        stream.truncate(faults.MAX_BYTES + 1)
    with pytest.raises(PcsslError, match="the limit is 4 GiB"):
        io.read(tmp_path / "huge.xyz")
    with (tmp_path / "huge.xyz").open("wb") as stream:
        stream.truncate(10**9)
    monkeypatch.setattr(faults.psutil, "virtual_memory", lambda: SimpleNamespace(available=2e9))
    with pytest.raises(PcsslError, match=r"needs at least 3\.0 GB of memory, and 2\.0 GB"):
        io.read(tmp_path / "huge.xyz")
    (tmp_path / "huge.xyz").unlink()
    monkeypatch.setattr(faults, "MAX_POINTS", 49)
    monkeypatch.setattr("pcssl.io.las.MAX_LAS_POINTS", 49)
    for name in ("a.ply", "a.pcd", "a.laz"):
        with pytest.raises(PcsslError, match="the limit is 49"):
            io.read(tmp_path / name)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    io.write(tmp_path / "a.ply", np.eye(3))
    with pytest.raises(PcsslError, match="The field 'kind'"):
        io.write(tmp_path / "a.ply", PointCloud(np.zeros((1, 3)), {"kind": np.array(["tree"])}))
    assert len(io.read(tmp_path / "a.ply")) == 3
