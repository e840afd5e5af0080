"""What `process` was not asked to change stays, as other libraries read it."""

import csv
import struct
from io import StringIO

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
from numpy.testing import assert_array_equal
from shapes import sphere

from pcssl import apis, io, ops
from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

COUNT, STRAYS = 240, 3
STEPS = [
    dict(normals=True),
    dict(remove_outliers=True),
    dict(low_pass=True, high_pass=True),
    dict(remove_outliers=True, normals=True, downsample=50, sampling="uniform"),
]
NUMBER_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]


def ball(rng):
    """Its first points are strays."""
    points = 5 * rng.normal(sphere(COUNT), 0.01)
    points[:STRAYS] *= 6
    return (points + rng.choice([0, 1]) * np.array([6e5, 5e6, 300])).round(3)


def numbers(rng, kind, shape=COUNT):
    if np.dtype(kind).kind == "f":
        return rng.normal(size=shape).astype(kind)
    limits = np.iinfo(kind)
    return rng.integers(limits.min, limits.max, shape, dtype=kind, endpoint=True)


def process(source, steps, suffix=None):
    target = source.with_name(f"out{suffix or source.suffix}")
    apis.process(source, target, overwrite=True, **steps)
    return target


def check_rows(rows, steps, keeps_grid=False):
    if "downsample" in steps:
        assert len(rows) == 50 and rows.min() >= STRAYS and (np.diff(rows.astype(int)) >= 0).all()
    else:
        first = STRAYS if "remove_outliers" in steps and not keeps_grid else 0
        assert rows.tolist() == list(range(first, COUNT))


def check_changes(source, target, steps):
    """The new values are those of the ops themselves."""
    before, after = io.read(source), io.read(target)
    if "low_pass" in steps:
        np.testing.assert_allclose(after.points, ops.low_pass(before.points), 0, 1e-3)
        assert after.fields["high_pass"].max() > 0
    if steps == STEPS[0]:
        cosines = (after.fields["normal"] * ops.oriented_normals(before.points)).sum(axis=1)
        assert np.abs(cosines).min() > 0.999


def untouched(names, steps):
    changed = set()
    if "low_pass" in steps:
        changed |= {*"xyzXYZ"}
    if "normals" in steps:
        changed |= {"nx", "ny", "nz", "NormalX", "NormalY", "NormalZ"}
    return [name for name in names if name not in changed]


def random_las(rng, point_format):
    version = "1.4" if point_format > 5 else rng.choice(["1.3", "1.4"])
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.system_identifier, header.file_source_id = "scanner 7", 12
    points, extra = ball(rng), laspy.ExtraBytesParams
    header.scales, header.offsets = [0.001] * 3, points.mean(axis=0).round()
    dimensions = [
        extra("row", "u2"),
        extra("Pulse width", rng.choice(NUMBER_TYPES), description="at half height"),
        extra("Colors", "3u2"),
        extra("Reflectance", "i2", scales=np.array([0.01]), offsets=np.array([3.0])),
        extra("Time", "u8"),
    ]
    if rng.random() < 0.5:
        dimensions += [extra(f"Normal{axis}", "f8") for axis in "XYZ"]
    header.add_extra_dims(dimensions)
    header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[4].no_data = [7]
    header.vlrs.append(laspy.VLR("a maker", 9, "its own record", bytes(range(256))))
    array = np.frombuffer(rng.bytes(COUNT * header.point_format.size), header.point_format.dtype())
    data = laspy.LasData(header, laspy.PackedPointRecord(array.copy(), header.point_format))
    for name in array.dtype.names:
        if array.dtype[name].kind == "f":
            data.points.array[name] = rng.normal(size=COUNT)
    data.x, data.y, data.z, data.row = *points.T, np.arange(COUNT)
    if point_format > 5:  # a wave packet's compression assumes one scanner channel
        data.scanner_channel = np.zeros(COUNT, np.uint8)
    if version == "1.4":
        data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("a maker", 10, "late", b"tail")])
    return data


@pytest.mark.parametrize("point_format", range(11))
def test_las_keeps_every_byte_of_a_point_and_every_record(tmp_path, point_format):
    rng = np.random.default_rng(point_format)
    for steps in STEPS:
        source = tmp_path / f"in{rng.choice(['.las', '.laz'])}"
        random_las(rng, point_format).write(source)
        target = process(source, steps, rng.choice([".las", ".laz"]))
        old, new = laspy.read(source), laspy.read(target)
        check_rows(rows := np.array(new.row), steps)
        check_changes(source, target, steps)
        for name in untouched(old.points.array.dtype.names, steps):
            assert new.points.array[name].tobytes() == old.points.array[name][rows].tobytes(), name
        assert new.header.are_points_compressed == (target.suffix == ".laz")
        for name in ("version", "system_identifier", "file_source_id", "creation_date"):
            assert getattr(new.header, name) == getattr(old.header, name)
        described = [data.vlrs.get("ExtraBytesVlr")[0].record_data_bytes() for data in (old, new)]
        assert described[1][: 5 * 192] == described[0][: 5 * 192]
        assert new.vlrs.get_by_id("a maker") == old.vlrs.get_by_id("a maker") != []
        assert new.evlrs == old.evlrs
        np.testing.assert_allclose(
            [new.header.mins, new.header.maxs], [new.xyz.min(axis=0), new.xyz.max(axis=0)], 0, 1e-6
        )
        returns = np.bincount(np.array(new.return_number), minlength=16)
        assert_array_equal(new.header.number_of_points_by_return[:5], returns[1:6])


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_keeps_its_waveforms_and_bytes_that_nothing_describes(tmp_path, suffix):
    data = laspy.LasData(laspy.LasHeader(version="1.3", point_format=4))
    data.add_extra_dim(laspy.ExtraBytesParams("unknown", "5u1"))
    data.x, data.y, data.z = 5 * sphere(COUNT).T
    data.unknown = unknown = numbers(np.random.default_rng(0), "u1", (COUNT, 5))
    data.write(source := tmp_path / "in.las")
    stored = bytearray(source.read_bytes().replace(b"LASF_Spec", b"elsewhere"))
    struct.pack_into("<Q", stored, 227, len(stored))
    source.write_bytes(stored + b"the waveforms")
    middle = process(source, dict(normals=True), suffix).rename(tmp_path / f"middle{suffix}")
    target = process(middle, dict(downsample=COUNT - 1), ".las")
    start = laspy.read(target).header.start_of_waveform_data_packet_record
    assert target.read_bytes()[start:] == b"the waveforms"
    assert_array_equal(laspy.read(middle)["ExtraBytes"], unknown)
    assert np.abs((io.read(middle).fields["normal"] * sphere(COUNT)).sum(axis=1)).min() > 0.95


def test_moved_points_get_a_finer_grid_on_which_the_others_still_lie(tmp_path):
    header = laspy.LasHeader(version="1.4", point_format=6)  # a centimetre grid from 0
    data = laspy.LasData(header)
    data.x, data.y, data.z = (0.2 * sphere(2000) + [6e5, 5e6, 300]).T
    data.write(tmp_path / "in.laz")
    out = laspy.read(process(tmp_path / "in.laz", dict(low_pass=True)))
    np.testing.assert_allclose(out.xyz, ops.low_pass(data.xyz), 0, 1e-4)
    steps = (data.xyz - out.header.offsets) / out.header.scales
    assert np.abs(steps - steps.round()).max() < 1e-3 and out.header.scales.min() >= 1e-6


def ragged(rows):
    return np.fromiter(rows, object, len(rows))


@pytest.mark.parametrize("seed", range(6))
def test_ply_keeps_its_types_lists_and_other_elements(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for steps in STEPS:
        columns = dict(zip("xyz", ball(rng).T, strict=True)) | {"row": np.arange(COUNT, dtype="u2")}
        columns |= {f"Field_{kind}": numbers(rng, kind) for kind in rng.choice(NUMBER_TYPES, 3)}
        columns |= {name: numbers(rng, "u2") for name in ("red", "green", "blue")}
        if seed in (0, 1):  # plyfile cannot write big-endian numbers beside lists
            columns["views"] = ragged([numbers(rng, "i4", n) for n in rng.integers(1, 4, COUNT)])
        sizes = rng.integers(3, rng.choice([4, 6]), 20)
        faces = {
            "vertex_indices": ragged([rng.integers(STRAYS, COUNT, n, "i4") for n in sizes]),
            "texcoord": ragged([numbers(rng, "f4", 2 * n) for n in sizes]),
            "red": numbers(rng, "u1", 20),
        }
        edges = {"vertex1": np.int32([0, 5, 7]), "vertex2": np.int32([4, 6, 9])}
        parts = dict(vertex=columns, face=faces, camera={"focal": np.float32([3.5])}, edge=edges)
        elements = [
            plyfile.PlyElement.describe(
                np.rec.fromarrays(list(part.values()), names=list(part)),
                name,
                val_types={"texcoord": "f4"},
            )
            for name, part in parts.items()
        ]
        layout = dict(text=seed % 3 == 0, byte_order="=<>"[seed % 3])
        notes = dict(comments=["TextureFile a b.jpg"], obj_info=["scanner 7"])
        plyfile.PlyData(elements, **layout, **notes).write(source := tmp_path / "in.ply")
        target = process(source, steps)
        old, new = plyfile.PlyData.read(source), plyfile.PlyData.read(target)
        check_rows(rows := new["vertex"]["row"], steps)
        assert (new.text, new.byte_order, new.obj_info) == (old.text, old.byte_order, old.obj_info)
        assert new.comments[:-1] == old.comments and new["camera"]["focal"] == 3.5
        declared = [list(map(str, data["vertex"].properties)) for data in (old, new)]
        assert declared[1][: len(columns)] == declared[0]
        # Faces this large are downsampled from their surface.
        for name in untouched(columns, steps)[3 if "downsample" in steps else 0 :]:
            assert all(map(np.array_equal, new["vertex"][name], old["vertex"][name][rows])), name
        if "downsample" in steps:
            assert [element.name for element in new] == ["vertex", "camera"]
            continue
        corners = [rows[face] for face in new["face"]["vertex_indices"]]
        for name, values in (faces | {"vertex_indices": corners}).items():
            expected = faces[name] if name == "vertex_indices" else new["face"][name]
            assert len(expected) == 20 and all(map(np.array_equal, values, expected)), name
        assert rows[new["edge"]["vertex2"]].tolist() == [4, 6, 9]["remove_outliers" in steps :]


def test_a_range_grid_and_pcls_camera_follow_the_removed_points(tmp_path):
    points = ball(np.random.default_rng(1))
    header = f"ply\nformat ascii 1.0\ncomment Höhe\nelement vertex {COUNT}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "element range_grid 3\nproperty list uchar int vertex_indices\n"
    header += "element camera 1\nproperty int viewportx\nproperty int viewporty\nend_header\n"
    body = "".join(f"{x:.4f} {y:.4f} {z:.4f}\n" for x, y, z in points)
    (tmp_path / "in.ply").write_bytes(f"{header}{body}1 0\n0\n1 9\n{COUNT} 1\n".encode("cp1252"))
    text = process(tmp_path / "in.ply", dict(remove_outliers=True)).read_text("cp1252")
    kept = body.split("\n", STRAYS)[-1]
    assert "comment Höhe" in text and text.endswith(f"{kept}0\n0\n1 6\n{COUNT - STRAYS} 1\n")


@pytest.mark.parametrize("encoding", ["ASCII", "BINARY", "BINARY_COMPRESSED"])
@pytest.mark.parametrize("height", [1, 12])
def test_pcd_keeps_its_types_encoding_and_grid(tmp_path, encoding, height):
    rng = np.random.default_rng(height)
    for steps in STEPS:
        points = ball(rng)
        columns = dict(zip("xyz", (points - points.mean(axis=0)).astype("f4").T, strict=True))
        columns |= {"row": np.arange(COUNT, dtype="u2"), "rgba": numbers(rng, "u4")}
        columns |= {f"Field_{kind}": numbers(rng, kind) for kind in rng.choice(NUMBER_TYPES, 3)}
        types = [values.dtype for values in columns.values()]
        stored = pypcd4.PointCloud.from_points(list(columns.values()), list(columns), types)
        stored.metadata.width, stored.metadata.height = COUNT // height, height
        stored.metadata.viewpoint = (1, 2, 3, 0, 1, 0, 0)
        stored.save(source := tmp_path / "in.pcd", pypcd4.Encoding[encoding])
        target = process(source, steps)
        lines = target.read_bytes().split(b"\n")  # pypcd4 reads only so many lines of a header
        (tmp_path / "bare.pcd").write_bytes(b"\n".join(lines[1:]))
        old, new = (pypcd4.PointCloud.from_path(tmp_path / n) for n in ("in.pcd", "bare.pcd"))
        keeps_grid = height > 1 and "downsample" not in steps
        check_rows(rows := new.pc_data["row"], steps, keeps_grid)
        check_changes(source, target, steps)
        assert new.metadata.height == (height if keeps_grid else 1)
        assert new.metadata.width * new.metadata.height == len(rows)
        assert new.metadata.data == old.metadata.data and list(new.types[: len(types)]) == types
        assert new.metadata.viewpoint == (1, 2, 3, 0, 1, 0, 0)
        for name in untouched(columns, steps):
            expected = old.pc_data[name][rows]
            if name in "xyz" and keeps_grid and "remove_outliers" in steps:
                expected[:STRAYS] = np.nan
            assert_array_equal(new.pc_data[name], expected, name)


def random_table(rng, decimal_mark):
    x, y, z = ([f"{v:.3f}".replace(".", decimal_mark) for v in axis] for axis in ball(rng).T)
    words = ["Bäume", "oak, old; tall", 'a 5" pipe', "NA", "", "-north", "1e5"]
    return {
        "id": [f"{row:04d}" for row in range(COUNT)],
        "Y[m]": y,
        "X[m]": x,
        "Z[m]": z,
        "t_ns": [str(1700000000123456789 + row) for row in range(COUNT)],
        "Höhe": [f"{v:.2f}".replace(".", decimal_mark) for v in rng.random(COUNT)],
        "code": rng.choice(words, COUNT).tolist(),
    }


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".xyz", ".asc"])
@pytest.mark.parametrize("delimiter", ",;\t ")
def test_text_keeps_every_cell_and_its_layout(tmp_path, suffix, delimiter):
    rng = np.random.default_rng([ord(delimiter), ord(suffix[1])])
    for steps in STEPS:
        table = random_table(rng, "," if delimiter == ";" else ".")
        encoding, newline = rng.choice(["utf-8", "utf-8-sig", "cp1252"]), rng.choice(["\n", "\r\n"])
        text = StringIO(f"# Relevé du quai{newline}", newline="")
        text.seek(0, 2)
        quoting = csv.QUOTE_ALL if delimiter == " " else csv.QUOTE_MINIMAL
        writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
        writer.writerows([table, *zip(*table.values(), strict=True)])
        source = tmp_path / f"in{suffix}"
        source.write_bytes(f"{text.getvalue()}# the end{newline}".encode(encoding))
        target = process(source, steps)
        assert target.read_bytes()[:20] == source.read_bytes()[:20]
        lines = target.read_bytes().decode(encoding).split(newline)
        assert lines[-2:] == ["# the end", ""]
        names, *rows = csv.reader(lines[1:-2], delimiter=delimiter)
        columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        check_rows(kept := np.array(columns["id"], int), steps)
        check_changes(source, target, steps)
        assert names[: len(table)] == list(table)
        for name in (n for n in table if not (n.endswith("[m]") and "low_pass" in steps)):
            assert list(columns[name]) == [table[name][row] for row in kept], name


def test_text_in_another_text_format_keeps_its_cells_with_x_y_and_z_first(tmp_path):
    (tmp_path / "in.csv").write_text("id;Y;X;Z;t\n0007;1,50;2;3;1700000000123456789\n08;4;5;6;\n")
    target = process(tmp_path / "in.csv", dict(denoise=True), ".txt")
    assert target.read_text() == "x,y,z,id,t\n2,1.50,3,0007,1700000000123456789\n5,4,6,08,\n"
    (tmp_path / "in.pts").write_text("2\n1 2 3.0 -7\n4 5.5 6 nan\n")
    target = process(tmp_path / "in.pts", dict(denoise=True), ".xyz")
    assert target.read_text() == "//x y z intensity\n1 2 3.0 -7\n4 5.5 6 nan\n"


def test_a_table_never_gets_two_headers(tmp_path):
    (source := tmp_path / "in.csv").write_text(text := f"Pt;Ost;Nord;Hoehe\n{'x' * 99};1;2;3\n")
    assert process(source, dict(denoise=True, columns="id,x,y,z")).read_text() == text
    lines = process(source, dict(high_pass=True, columns="id,x,y,z")).read_text().splitlines()
    assert lines[0] == "id;x;y;z;high_pass" and len(lines) == 2
    (source := tmp_path / "in.txt").write_text("# y x z in metres\n1 2 3\n")
    cloud = io.read(process(source, dict(high_pass=True)))
    assert cloud.points.tolist() == [[2, 1, 3]] and list(cloud.fields) == ["high_pass"]


def test_a_table_without_a_header_gains_one_only_if_it_needs_it(tmp_path):
    (source := tmp_path / "in.xyz").write_text(text := "2\n1.0 2 3 4\n5 6.50 7 8\n")
    assert process(source, dict(denoise=True)).read_text() == text
    named = process(source, dict(denoise=True, columns="id,y,x,z"))
    assert io.read(named).points.tolist() == [[3, 2, 4], [7, 6.5, 8]]
    assert io.read(process(source, dict(normals=True))).fields.keys() == {"extra", "normal"}


@pytest.mark.parametrize("seed", range(3))
def test_npy_keeps_its_types_and_its_form(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for steps in STEPS:
        record = [*((axis, "f8") for axis in "xyz"), ("row", "u2"), ("Time stamp", "i8")]
        array = np.zeros(COUNT, [*record, ("name", "U4"), ("bins", "f2", 5)])
        array["x"], array["y"], array["z"] = ball(rng).T
        array["row"], array["Time stamp"] = np.arange(COUNT), numbers(rng, "i8")
        array["name"], array["bins"] = "Höhe", numbers(rng, "f2", (COUNT, 5))
        np.save(source := tmp_path / "in.npy", array)
        new = np.load(target := process(source, steps))
        check_rows(new["row"], steps)
        check_changes(source, target, steps)
        for name in untouched(array.dtype.names, steps):
            assert new[name].tobytes() == array[name][new["row"]].tobytes()
    plain = np.c_[5 * sphere(COUNT), numbers(rng, "f4", (COUNT, 2))].astype("f4")
    np.save(source, plain)
    new = np.load(process(source, dict(low_pass=True)))
    assert new.dtype == np.float32 and np.array_equal(new[:, 3:], plain[:, 3:])


@pytest.mark.parametrize("target", io.WRITABLE)
@pytest.mark.parametrize("source", [".ply", ".pcd", ".laz", ".npy", ".csv"])
def test_every_field_survives_a_change_of_format(tmp_path, source, target):
    rng = np.random.default_rng([len(source), ord(target[1])])
    fields = {
        "row": np.arange(COUNT),
        "color": (numbers(rng, "u2", (COUNT, 3)) / 65535).astype("f4"),
        "intensity": numbers(rng, "f4"),
        "label": rng.integers(-1, 300, COUNT),
        "descriptor": numbers(rng, "f4", (COUNT, 4)),
    }
    if ".ply" not in (source, target):
        fields["time"] = 1700000000123456789 + np.arange(COUNT)
    io.write(tmp_path / f"in{source}", cloud := PointCloud(ball(rng), fields))
    new = io.read(process(tmp_path / f"in{source}", STEPS[3], target))
    check_rows(rows := new.fields["row"].astype(int), STEPS[3])
    np.testing.assert_allclose(new.points, cloud.points[rows], 0, 1e-5)
    for name, values in fields.items():
        assert new.fields[name].tolist() == values[rows].tolist(), name


def test_rows_that_are_not_finite_stay_unless_points_are_removed(tmp_path):
    points = ball(np.random.default_rng(1))
    points[9] = np.nan
    np.savetxt(source := tmp_path / "in.txt", points)
    assert io.read(process(source, dict(normals=True))).dropped_rows.tolist() == [9]
    assert len(np.loadtxt(process(source, dict(remove_outliers=True)))) == COUNT - STRAYS - 1


def test_plain_laz_is_never_called_copc(shared, tmp_path):
    source = shared / "data/files/las/simple.copc.laz"
    with pytest.raises(PcsslError, match=r"COPC .* Call it out\.laz"):
        apis.process(source, tmp_path / "out.COPC.laz", normals=True)
    with pytest.raises(PcsslError, match="COPC"):
        io.write(tmp_path / "out.copc.laz", np.eye(3))
    (row,) = apis.process(source, tmp_path, normals=True).rows
    old, new = laspy.read(source), laspy.read(row.written)
    assert row.written.name == "simple.laz" and not new.evlrs and not new.vlrs.get_by_id("copc")
    assert all(np.array_equal(old[name], new[name]) for name in old.point_format.dimension_names)


def test_every_real_file_of_a_written_format_keeps_its_fields(shared, tmp_path):
    folder = shared / "data/files"
    paths = [path for path in sorted(folder.rglob("*.*")) if path.suffix in io.WRITABLE]
    assert len(paths) > 30
    for path in (path for path in paths if path.stat().st_size < 400_000):
        (row,) = apis.process(path, f"{tmp_path}/", high_pass=True, overwrite=True).rows
        old, new = io.read(path), io.read(row.written)
        assert_array_equal(new.points, old.points, path.name)
        assert_array_equal(new.faces, old.faces, path.name)
        assert new.fields.keys() == {*old.fields, "high_pass"}, path.name
        for name, values in old.fields.items():
            assert_array_equal(new.fields[name], values, f"{name} of {path.name}", strict=True)
