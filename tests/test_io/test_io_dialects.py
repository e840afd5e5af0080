"""Files as other programs write them."""

import laspy
import numpy as np
import plyfile
import pytest
from numpy.testing import assert_allclose
from shapes import sphere
from support import read

from pcssl import apis, io
from pcssl.errors import PcsslError
from pcssl.io.box_files import read_box_file
from pcssl.io.columns import label_field_of

MAP = np.array([500_000, 5_000_000, 300])


def assert_as_reported(cloud, expected):
    assert len(cloud) == expected["count"]
    bounds = [cloud.points.min(axis=0), cloud.points.max(axis=0)]
    assert_allclose(bounds, [expected["low"], expected["high"]], 0, 1e-3)
    assert cloud.fields.keys() >= set(expected.get("fields", ()))
    if "first_color" in expected:
        tolerance = expected.get("tolerance", 1e-3)
        assert_allclose(cloud.fields["color"][0], expected["first_color"], atol=tolerance)
    if "labels" in expected:
        assert cloud.fields[label_field_of(cloud.fields)].tolist() == expected["labels"]
    if "faces" in expected:
        assert len(cloud.faces) == expected["faces"]


def test_every_reported_file_is_read_or_refused_for_its_reason(shared):
    folder = shared / "data/field_reports"
    refusals = {
        "bin_five_floats.bin": ("5 values .* row layout.* --columns", "x y z intensity ring"),
        "bin_other_width.bin": ("6 values .* row layout.* --columns", "x y z r g b"),
        "bin_float64.bin": ("not float32 rows", None),
        "xyz_grid_indices_first.xyz": ("may be indices.* --columns", "row column x y z r g b"),
        "text_ids_first.csv": ("may number the rows.* --columns", "id x y z"),
        "text_stray_character.txt": ("Line 51 ", None),
    }
    reports = {n: e for n, e in read(folder / "expected.json").items() if e["run"].endswith("read")}
    assert len(reports) == 20
    for name, expected in reports.items():
        words, columns = refusals.get(name, (None, None))
        if words:
            with pytest.raises(PcsslError, match=words):
                io.read(folder / name)
        if columns or not words:
            assert_as_reported(io.read(folder / name, columns), expected)


def test_the_reported_outputs_and_boxes(shared, tmp_path):
    folder = shared / "data/field_reports"
    reports = read(folder / "expected.json")

    def processed(name, suffix):
        apis.process(folder / name, out := tmp_path / f"{name}{suffix}", normals=True)
        assert_as_reported(io.read(out), reports[name])
        return out

    for name in ("out_pcd_doubles.pcd", "out_colours.las"):
        assert b"\nSIZE 4 4 4 " in processed(name, ".pcd").read_bytes()
    red = plyfile.PlyData.read(processed("out_colours.las", ".ply"))["vertex"]["red"]
    assert red.dtype == np.uint8 and red[0] == 102
    classified = laspy.read(processed("out_las_classes.ply", ".las"))
    assert list(classified.classification) == reports["out_las_classes.ply"]["classification"]
    assert laspy.read(processed("out_las_header.xyz", ".las")).header.global_encoding.wkt
    for number, scan in enumerate(reports["tool_boxes/"]["scans"]):
        rows = read_box_file(folder / f"tool_boxes/{number}.boxes.json")
        assert [row.label for row in rows] == [box[0] for box in scan["boxes"]]
        assert_allclose([row.values for row in rows], [b[1:] for b in scan["boxes"]], atol=1e-3)


def sweep_columns(rng, count):
    """What a sensor might store for each point, in the order in which it fires."""
    azimuth, ring = np.linspace(0, 6.2, count), np.arange(count) % 16
    pitch = np.radians(np.where(ring % 2, ring, ring - 15))  # high and low lasers take turns
    distance = np.minimum(1.8 / np.abs(np.sin(pitch)), 25) * rng.normal(1, 0.02, count)
    x, y = distance * np.cos(azimuth), distance * np.sin(azimuth)
    more = [rng.random(count), ring, *rng.integers(0, 256, (3, count)), *sphere(count).T]
    return np.array([x, y, distance * np.sin(pitch), *more]).T


@pytest.mark.parametrize("count", [120, 4800])
@pytest.mark.parametrize("shuffled", [False, True])
def test_bin_rows_of_another_width_or_type_are_never_scrambled(tmp_path, count, shuffled):
    rng, path = np.random.default_rng(count), tmp_path / "a.bin"
    table = sweep_columns(rng, count)
    table = rng.permutation(table) if shuffled else table
    for width in range(3, 12):
        (rows := table[:, :width].astype("f4")).tofile(path)
        names = [*"xyz", *(f"c{place}" for place in range(width - 3))]
        assert (io.read(path, names, if_unnamed=True).points == rows[:, :3]).all()
        if width == 4:
            assert (io.read(path).points == rows[:, :3]).all()
            with pytest.raises(PcsslError, match="seems to have"):
                io.read(path, "x y z r g b", if_unnamed=True)
        else:
            with pytest.raises(PcsslError, match=r"seems to have.*--columns"):
                io.read(path)
    for rows in (table, table.astype("f4").astype("f8"), table.round(), table.astype("i4")):
        rows[:, :4].tofile(path)
        with pytest.raises(PcsslError, match="not float32"):
            io.read(path)
    sphere(count).astype("f4").tofile(path)
    with pytest.raises(PcsslError, match="--columns"):
        io.read(path)


@pytest.mark.parametrize(
    "first",
    [
        lambda rng: [1001 + np.arange(60)],
        lambda rng: [np.sort(rng.choice(9999, 60, replace=False))],
        lambda rng: [rng.permutation(60)],
        lambda rng: [np.arange(60) // 20],
        lambda rng: [1.7e9 + np.arange(60) / 7],
        lambda rng: [388123 + np.sort(rng.random(60))],
        lambda rng: [np.arange(60) / 100],
        lambda rng: [np.arange(60) % 6, np.arange(60) // 6],
        lambda rng: [np.ones(60), np.arange(60) // 6, np.arange(60) % 6],
    ],
)
@pytest.mark.parametrize("more", [0, 1, 3])
def test_leading_numbers_indices_and_times_never_become_x(tmp_path, first, more):
    rng = np.random.default_rng(0)
    rest = [*(9 * rng.random((3, 60))), *rng.integers(0, 256, (more, 60))]
    np.savetxt(tmp_path / "a.txt", np.array([*first(rng), *rest]).T, "%.12g")
    with pytest.raises(PcsslError, match=r"first column .*--columns"):
        io.read(tmp_path / "a.txt")


def test_a_sweep_in_firing_order_is_read(tmp_path):
    pitch = np.radians(np.tile([-15, 1, -13, 3, -11, 5, -9, 7, -7, 9, -5, 11, -3, 13, -1, 15], 900))
    azimuth = np.radians(np.arange(900).repeat(16) * 0.2)
    reach = np.minimum(np.where(pitch < 0, -1.7 / np.tan(pitch), 99), 25)
    rows = np.c_[reach * np.cos(azimuth), reach * np.sin(azimuth), reach * np.tan(pitch), pitch**2]
    rows.astype("f4").tofile(tmp_path / "a.bin")
    assert len(io.read(tmp_path / "a.bin")) == len(rows)


def test_a_raster_and_whole_millimetres_are_still_coordinates(tmp_path):
    rng = np.random.default_rng(0)
    raster = np.c_[np.arange(60) % 6, np.arange(60) // 6, rng.random(60)]
    for points in (raster, rng.integers(-5000, 5000, (60, 3))):
        for more in (rng.integers(0, 256, (60, 3)), sphere(60), rng.integers(0, 9, (60, 1))):
            np.savetxt(tmp_path / "a.txt", np.c_[points, more])
            assert (io.read(tmp_path / "a.txt").points == points).all()


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("a.txt", "//X Y Z Scan Angle Rank Gps Time\n1.5 2 3 4 5", ["Scan_Angle_Rank", "Gps_Time"]),
        ("a.txt", "# columns: y x z intensity\n2 1.5 3 4", ["intensity"]),
        ("a.txt", "# x y z in metres\n1.5 2 3", []),
        ("a.txt", "# x y z\n1.5 2 3 9 9 9", ["color"]),
        ("a.txt", "# exported by my tool\n1.5 2 3 4", ["extra"]),
        ("a.txt", "1.5 2 3 9 9 9,\n1.5 2 3 9 9 9,", ["color"]),
        ("a.txt", "# Coordinates X Y Z in metres\n1.5 2 3 9 9 9", ["color"]),
        ("a.txt", "# format x y z\n1.5 2 3 4", ["extra"]),
        ("a.txt", "# y x z label\n# units: x y z in metres\n2 1.5 3 4", ["label"]),
        ("a.txt", "# x y z r g b in metres\n1.5 2 3 0 0 1", ["color"]),
        ("a.txt", "# Height in metres\n1.5 2 3", []),
        ("a.txt", "# scanner position x y z = 1.0 2.0 3.0\n1.5 2 3 9 9 9", ["color"]),
        ("a.txt", "# time 2024-01-01 12:00 UTC\n1.5 2 3 4", ["extra"]),
        ("a.txt", "1.5 2 3 1.0 0.0 0.0\n1.5 2 3 0.0 1.0 0.0", ["extra"]),
        ("a.txt", "nan nan nan nan nan nan\n1.5 2 3 9 9 9", ["color"]),
        ("a.csv", "0,1,2,3\n1.5,2,3,4", ["extra"]),
        ("a.csv", "hex,x,y,z\n#ff0000,1.5,2,3\n#a note\nred,4,5,6", ["hex"]),
        ("a.csv", "Easting,Northing,Height,Z\n1.5,2,1.8,3", ["Height"]),
        ("a.csv", "N,E,H\n2,1.5,3", []),
        ("a.csv", "pos_y,pos_x,pos_z,Rf,Gf,Bf\n2,1.5,3,0.1,0.2,0.3", ["color"]),
        ("a.csv", "x,y,z,note\n1.5,2,3,\n1.5,2,3,", ["note"]),
        ("a.xyzn", "1.5 2 3 0 0 0", ["normal"]),
        ("a.xyzrgb", "1.5 2 3 0.6 0.8 0", ["color"]),
        ("a.off", "NOFF 1 0 0\n1.5 2 3 0 0 1", ["normal"]),
        ("a.off", "CNOFF\n1 0 0\n1.5 2 3 0 0 1 255 0 0 255", ["normal", "color"]),
    ],
)
def test_headers_and_suffixes_name_the_columns(tmp_path, name, text, fields):
    (tmp_path / name).write_text(text)
    cloud = io.read(tmp_path / name)
    assert (cloud.points[0].tolist(), list(cloud.fields)) == ([1.5, 2, 3], fields)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("//X Y Z My own field\n1 2 3 4", "more names than the rows have cells: 6 for 4"),
        ("x,y,z,a,b\n1,2,3,4", "more names than the rows have cells"),
        ("# y x z\n1 2 3 4", "3 different names for 4 columns"),
        ("//a,b,c,d\n1,2,3,4", "columns a, b, c, d, but not x, y and z"),
        ("X [px],Y [px],X [mm],Y [mm],Z [mm]\n1,2,3,4,5", r"'X \[px\]' and 'X \[mm\]' for one"),
        ("X,Y,H,Height\n1,2,3,4", "'H' and 'Height' for one axis"),
        ("north,east,depth\n1,2,3", "but not x, y and z"),
        ("ncols 3\nnrows 1\ncellsize 1\n1 2 3", "raster of heights"),
        ('x,y,z,note\n1,2,3,"a\n4,5,6,b"\n7,8,9,c', "Line 2 .* opens a quote"),
        ("x,y,z,intensity\n" + "1,2,3,4\n" * 30 + "1,2,3,4O\n", "Line 32 .* '4O' as intensity"),
        ("1 2 3\n" * 99 + "1 2 3 4\n", "Line 100 .* has 4 values, but others have 3"),
        ("1,5;2;3\n" * 99 + "1.234;2;3\n", "Line 100 .* '1.234' as x"),
    ],
)
def test_no_header_or_row_is_dropped_in_silence(tmp_path, text, words):
    (tmp_path / "a.asc").write_text(text)
    with pytest.raises(PcsslError, match=words):
        io.read(tmp_path / "a.asc")


def test_ptx_scans_are_registered_and_lose_their_empty_cells(tmp_path):
    axes = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
    rows = "1 2 3 0.5 255 0 51\n0 0 0 0.5\n"
    first = f"1\n2\n{axes}1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n{rows}"
    quarter_turn = f"2\n1\n{axes}0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n{rows}"
    (tmp_path / "a.ptx").write_text(first + quarter_turn, newline="\r\n")
    cloud = io.read(tmp_path / "a.ptx")
    assert cloud.points.tolist() == [[1, 2, 3], [8, 21, 33]]
    assert (cloud.dropped_rows.tolist(), cloud.fields["scan"].tolist()) == ([1, 3], [0, 1])
    assert_allclose(cloud.fields["color"], [[1, 0, 0.2]] * 2)
    (tmp_path / "a.ptx").write_text(first[:-10])
    with pytest.raises(PcsslError, match="ends after 1 of 2"):
        io.read(tmp_path / "a.ptx")


def test_an_e57_pose_is_read_by_name_and_colours_by_each_scans_limits(tmp_path):
    e57 = pytest.importorskip("pye57.libe57")
    archive = e57.ImageFile(str(tmp_path / "a.e57"), "w")
    archive.root().set("data3D", scans := e57.VectorNode(archive, True))

    def structure(children):
        node = e57.StructureNode(archive)
        for name, value in children.items():
            is_number = not isinstance(value, dict)
            node.set(name, e57.FloatNode(archive, float(value)) if is_number else structure(value))
        return node

    colors = [f"color{name}" for name in ("Red", "Green", "Blue")]
    for top, rotation in ((1000, dict(z=2, y=0, x=0, w=2)), (255, dict(w=0, x=0, y=0, z=0))):
        limits = {n + end: v for n in colors for end, v in (("Minimum", 0), ("Maximum", top))}
        pose = dict(translation=dict(z=30, y=20, x=10), rotation=rotation)
        scan = structure(dict(pose=pose, colorLimits=limits))
        values = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], (1, 2, 3), strict=True))
        values |= dict.fromkeys(colors, 0.2 * top)
        points = e57.CompressedVectorNode(archive, structure(values), e57.VectorNode(archive, True))
        scan.set("points", points)
        scans.append(scan)
        arrays = {name: np.array([value], float) for name, value in values.items()}
        buffers = e57.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffers.append(e57.SourceDestBuffer(archive, name, array, 1, True, True))
        writer = points.writer(buffers)
        writer.write(1)
        writer.close()
    archive.close()
    cloud = io.read(tmp_path / "a.e57")
    assert_allclose(cloud.points, [[8, 21, 33], [11, 22, 33]])
    assert_allclose(cloud.fields["color"], 0.2)


def test_a_rust_panic_is_a_bad_file_and_a_lack_of_memory_is_not(tmp_path, monkeypatch):
    for name in ("a.laz", "b.ply"):
        io.write(tmp_path / "in" / name, sphere(30))

    def raising(error):
        def open_(*args, **options):
            raise error

        monkeypatch.setattr(laspy, "LasReader", open_)

    raising(type("PanicException", (BaseException,), {})("index out of bounds"))
    result = apis.process(tmp_path / "in", tmp_path / "out", normals=True, skip_bad=True)
    assert len(result.rows) == 1 and "a.laz cannot be read" in result.bad.popitem()[1]
    raising(MemoryError())
    with pytest.raises(PcsslError, match=r"^The machine ran out of memory while reading .*a\.laz"):
        apis.process(tmp_path / "in", tmp_path / "out", normals=True, skip_bad=True)
    with pytest.raises(PcsslError, match=r"^The machine ran out of memory"):
        apis.inspect(tmp_path / "in")


@pytest.mark.parametrize("system", ["wkt", "geotiff", None])
def test_degrees_are_refused_and_metres_at_the_same_numbers_are_not(tmp_path, system):
    plan = np.random.default_rng(0).random((100, 2))
    heights = 50 * plan[:, 0] if system is None else np.zeros(100)
    header = laspy.LasHeader(version="1.4", point_format=1)
    header.scales, header.offsets = [1e-7, 1e-7, 0.01], [8, 47, 0]
    records = {
        "wkt": (2112, b'COMPD_CS["",GEOGCS["WGS 84",UNIT["degree",0.01745]],VERT_CS[""]]\0'),
        "geotiff": (34735, np.uint16([1, 1, 0, 1, 1024, 0, 1, 2]).tobytes()),
    }
    if system:
        header.vlrs.append(laspy.VLR("LASF_Projection", records[system][0], "", records[system][1]))
    data = laspy.LasData(header)
    data.x, data.y, data.z = 8 + plan[:, 0] / 1000, 47 + plan[:, 1] / 1000, heights
    data.write(tmp_path / "degrees.las")
    with pytest.raises(PcsslError, match="seem to be degrees"):
        apis.process(tmp_path / "degrees.las", tmp_path / "out.las", normals=True)
    io.write(tmp_path / "pole.las", np.c_[plan / 10, 5 * plan[::-1, 0]] + [8, 47, 0])
    assert apis.process(tmp_path / "pole.las", tmp_path / "out.las", normals=True).rows
