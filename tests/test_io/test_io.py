"""Reading and writing single files, against other readers and real files."""

import struct

import laspy
import lzf
import numpy as np
import plyfile
import pypcd4
import pytest
import trimesh
from sample_files import MAP, save_arrays, save_e57
from support import read

import pcssl
from pcssl import io
from pcssl.errors import PcsslError
from pcssl.structures import PointCloud


def random_cloud(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([1, 3, 50]))
    levels = int(rng.choice([255, 65535]))
    fields = {
        "color": (rng.integers(0, rng.choice([2, levels + 1]), (size, 3)) / levels).astype(
            np.float32
        ),
        "normal": rng.normal(size=(size, 3)).astype(np.float32),
        "intensity": rng.random(size)
        if seed % 2
        else rng.integers(0, 65536, size).astype(np.uint16),
        "label": rng.integers(-1, 300, size),
        "classification": rng.integers(0, 32, size).astype(np.uint8),
        "stamp": rng.integers(0, 2**50, size),
        "is_edge": rng.random(size) < 0.5,
        "curvature": np.where(rng.random(size) < 0.2, np.nan, rng.random(size)),
        "descriptor": rng.random((size, int(rng.integers(1, 12)))).astype(np.float32),
    }
    kept = {name: values for name, values in fields.items() if rng.random() < 0.7}
    return PointCloud(rng.normal(0, 20, (size, 3)) + MAP * (seed % 3 == 0), kept)


def test_every_real_file_agrees_with_its_ground_truth(shared):
    folder = shared / "data" / "files"
    truths = read(folder / "ground_truth.json")
    assert len(truths) == 50
    for name, truth in truths.items():
        cloud = io.read(folder / name)
        assert cloud.points.dtype == np.float64, name
        bounds = [cloud.points.min(axis=0), cloud.points.max(axis=0)]
        tolerance = 1e-6 * np.ptp(cloud.points) if np.abs(bounds).max() < 1e4 else 1e-6
        np.testing.assert_allclose(
            bounds, [truth["bbox_min"], truth["bbox_max"]], 0, tolerance, err_msg=name
        )
        if "area" in truth:
            area = trimesh.Trimesh(cloud.points, cloud.faces, process=False).area
            assert (len(cloud.faces), area) == (
                truth["faces"],
                pytest.approx(truth["area"], 1e-5),
            ), name
            assert len(cloud) == truth.get("v_lines", len(cloud)), name
        else:
            assert len(cloud) == truth["finite_points"], name
            assert len(cloud) + len(cloud.dropped_rows) == truth["points"], name


def test_real_fields_agree_with_each_formats_own_library(shared):
    folder = shared / "data" / "files"
    vertex = plyfile.PlyData.read(folder / "ply/b9_training.ply")["vertex"]
    for name in ("b9_training.ply", "b9_training_DERIVED_big_endian.ply"):
        fields = io.read(folder / "ply" / name).fields
        assert (fields["label"] == vertex["label"]).all()
        np.testing.assert_allclose(255 * fields["color"][:, 2], vertex["blue"], atol=1e-4)
    for name, key in (("colored_cloud.pcd", "rgb"), ("milk_color.pcd", "rgba")):
        packed = pypcd4.PointCloud.from_path(folder / "pcd" / name).pc_data[key]
        expected = pypcd4.PointCloud.decode_rgb(packed.copy().view(np.float32))
        np.testing.assert_allclose(
            255 * io.read(folder / "pcd" / name).fields["color"], expected, atol=1e-4
        )
    scan, stored = io.read(folder / "las/extrabytes.las"), laspy.read(folder / "las/extrabytes.las")
    for name in ("intensity", "classification", "gps_time", "Colors"):
        assert (scan.fields[name] == stored[name]).all()
    guessed = {
        name: set(io.read(folder / "text" / name).fields)
        for name in ("kitten.xyz", "points_agisoft.xyz", "test.pts", "points_cloudcompare.xyz")
    }
    assert list(guessed.values()) == [{"normal"}, {"color"}, {"intensity", "color"}, {"extra"}]


@pytest.mark.parametrize("suffix", io.WRITABLE)
def test_writing_and_reading_keeps_every_field(tmp_path, suffix):
    for seed in range(40):
        cloud, path = random_cloud(seed), tmp_path / f"Ünï code{suffix.upper()}"
        io.write(path, cloud)
        again = io.read(path)
        is_narrowed = suffix == ".pcd" and seed % 3 and len(cloud) > 1  # unless on the map
        expected = cloud.points.astype(np.float32) if is_narrowed else cloud.points
        np.testing.assert_allclose(again.points, expected, 0, 1e-6 if "la" in suffix else 0)
        assert again.fields.keys() == cloud.fields.keys() or "la" in suffix
        for name, values in cloud.fields.items():
            assert again.fields[name].shape == values.shape
            np.testing.assert_array_equal(
                again.fields[name], values, err_msg=f"{name} at seed {seed}"
            )


def test_other_libraries_read_what_is_written(tmp_path):
    colors = np.uint8([[255, 0, 9], [1, 2, 3], [7, 7, 7]])
    cloud = PointCloud(np.eye(3) + MAP, {"color": colors}, faces=np.array([[2, 0, 1]]))
    for suffix in (".ply", ".pcd", ".laz"):
        io.write(tmp_path / f"a{suffix}", cloud)
    mesh = trimesh.load(tmp_path / "a.ply", process=False)
    assert (mesh.vertices == cloud.points).all() and mesh.faces.tolist() == [[2, 0, 1]]
    assert (mesh.visual.vertex_colors[:, :3] == colors).all()
    stored = pypcd4.PointCloud.from_path(tmp_path / "a.pcd")
    assert (stored.numpy(("x", "y", "z")) == cloud.points).all()
    assert (stored.decode_rgb(stored.pc_data["rgb"].copy()) == colors).all()
    scan = laspy.read(tmp_path / "a.laz")
    assert scan.header.are_points_compressed and (scan.blue == 257 * colors[:, 2].astype(int)).all()


def test_a_las_file_keeps_its_grid_and_its_coordinate_system(shared, tmp_path):
    for source in sorted((shared / "data/files/las").iterdir()):
        cloud = io.read(source)
        io.write(tmp_path / "a.las", cloud)
        before, after, again = (
            laspy.read(source),
            laspy.read(tmp_path / "a.las"),
            io.read(tmp_path / "a.las"),
        )
        assert (after.xyz == before.xyz).all() and after.point_format.id == before.point_format.id
        for name, values in cloud.fields.items():
            np.testing.assert_array_equal(
                again.fields[name], values, err_msg=f"{name} of {source.name}"
            )
        projections = [
            [record.record_data_bytes() for record in each.header.vlrs.get_by_id("LASF_Projection")]
            for each in (before, after)
        ]
        assert projections[0] == projections[1]


@pytest.mark.parametrize("suffix", io.WRITABLE)
def test_a_cloud_far_away_has_the_same_embedding(tiny_run, tmp_path, suffix):
    points, encoder = (
        np.random.default_rng(0).random((200, 3)),
        pcssl.load_encoder(tiny_run / "final.pth"),
    )
    io.write(tmp_path / f"far{suffix}", points + 5e6)
    np.testing.assert_allclose(
        encoder.embed(tmp_path / f"far{suffix}"), encoder.embed(points), atol=1e-4
    )


def test_text_forms_of_ply_and_pcd_keep_map_coordinates_and_packed_colours(tmp_path):
    row = "500000.123 5000000.456 7.5"
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "a.ply").write_text(
        f"ply\nformat ascii 1.0\nelement vertex 1\n{properties}end_header\n{row}\n"
    )
    assert io.read(tmp_path / "a.ply").points.tolist() == [[500000.123, 5000000.456, 7.5]]
    as_float = float(np.uint32(0xFF0033).view(np.float32))
    (tmp_path / "a.pcd").write_text(
        "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 2\nDATA ascii\n"
        f"{row} {as_float}\n{row}\t{0xFFFF0033} \n"
    )
    cloud = io.read(tmp_path / "a.pcd")
    assert cloud.points[1].tolist() == [500000.123, 5000000.456, 7.5]
    np.testing.assert_allclose(cloud.fields["color"], [[1, 0, 0.2]] * 2)


def test_a_compressed_pcd_stores_each_wide_field_point_by_point(tmp_path):
    points, wide = np.zeros((40, 3), "<f4"), np.arange(80, dtype="<f4").reshape(40, 2)
    data = points.T.tobytes() + wide.tobytes()
    header = b"FIELDS x y z h\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 2\n"
    header += b"POINTS 40\nDATA binary_compressed\n"
    packed = lzf.compress(data)
    (tmp_path / "a.pcd").write_bytes(header + struct.pack("<II", len(packed), len(data)) + packed)
    assert (io.read(tmp_path / "a.pcd").fields["h"] == wide).all()


@pytest.mark.parametrize("text", [False, True])
def test_mixed_polygons_become_triangles_and_a_dropped_vertex_takes_its_faces(tmp_path, text):
    vertices = np.array(
        [(np.nan, 0, 0), (0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)],
        [(axis, "f4") for axis in "xyz"],
    )
    faces = np.array([([0, 1, 2],), ([1, 2, 3, 4],)], [("vertex_indices", "O")])
    elements = [
        plyfile.PlyElement.describe(*each) for each in ((vertices, "vertex"), (faces, "face"))
    ]
    plyfile.PlyData(elements, text=text).write(tmp_path / "a.ply")
    cloud = io.read(tmp_path / "a.ply")
    assert cloud.dropped_rows.tolist() == [0]
    assert sorted(map(sorted, cloud.faces.tolist())) == [[0, 1, 2], [0, 2, 3]]


def test_negative_obj_indices_count_from_their_own_line(tmp_path):
    triangle = "v 0 0 {0} 1 0 0\nv 1 0 {0} 1 0 0\nv 0 1 {0} 1 0 0.5\nf -3/1 -2/1 -1/1\n"
    (tmp_path / "a.obj").write_text(
        "mtllib ../absent.mtl\n" + triangle.format(0) + triangle.format(1)
    )
    cloud = io.read(tmp_path / "a.obj")
    assert cloud.faces.tolist() == [[0, 1, 2], [3, 4, 5]] and cloud.fields["color"][5].tolist() == [
        1,
        0,
        0.5,
    ]


def test_a_glb_is_embedded_with_its_y_up(tiny_run, tmp_path):
    points = np.random.default_rng(0).random((100, 3)).astype(np.float32)
    trimesh.PointCloud(points[:, [0, 2, 1]] * (1, 1, -1), colors=[[255, 0, 0]] * 100).export(
        tmp_path / "a.glb"
    )
    encoder = pcssl.load_encoder(tiny_run / "final.pth")
    np.testing.assert_allclose(encoder.embed(tmp_path / "a.glb"), encoder.embed(points), atol=1e-5)
    assert io.read(tmp_path / "a.glb").fields["color"][0].tolist() == [1, 0, 0]


def test_e57_scans_are_joined_by_their_poses(tmp_path):
    save_e57(tmp_path / "a.e57")
    cloud = io.read(tmp_path / "a.e57")
    np.testing.assert_allclose(
        cloud.points, [[1, 0, 5], [3, 1, 7], *(MAP + np.array([[0, 1, 5], [-1, 3, 7]]))], 0, 1e-6
    )
    assert (cloud.dropped_rows.tolist(), cloud.fields["scan"].tolist()) == ([1, 4], [0, 0, 1, 1])
    np.testing.assert_allclose(cloud.fields["color"][:2, 0], [1, 0.2])
    assert cloud.fields["intensity"].tolist() == [0.25, 1] * 2


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_archives_of_arrays(tmp_path, name):
    path, points = tmp_path / name, np.arange(15.0).reshape(5, 3)
    for arrays in (
        dict(xyz=points, normals=-points),
        dict(zip("XYZ", points.T, strict=True), normal=-points),
    ):
        save_arrays(path, **arrays, labels=np.arange(5), pose=np.eye(4))
        cloud = io.read(path)
        assert (cloud.points == points).all() and (cloud.fields["normal"] == -points).all()
        assert cloud.fields.keys() == {"normal", "label"} and cloud.header.keys() == {"pose"}
    for arrays, message in (
        (dict(a=points, b=points), "unclear which are the points"),
        (dict(data=np.zeros((4, 5, 3))), "a stack of 4 clouds"),
        (dict(points=np.zeros((3, 100))), "Transpose it"),
    ):
        save_arrays(path, **arrays)
        with pytest.raises(PcsslError, match=message):
            io.read(path)


def test_kittis_sweeps_and_other_raw_rows(shared, tmp_path):
    sweep = next((shared / "data/layouts/kitti").rglob("*.bin"))
    cloud, rows = io.read(sweep), np.fromfile(sweep, np.float32).reshape(-1, 4)
    assert (cloud.points == rows[:, :3]).all() and (cloud.fields["intensity"] == rows[:, 3]).all()
    np.arange(15, dtype=np.float32).tofile(tmp_path / "a.bin")
    with pytest.raises(PcsslError, match="columns="):
        io.read(tmp_path / "a.bin")
    assert io.read(tmp_path / "a.bin", "t, x, y, z, ring").points[1].tolist() == [6, 7, 8]
