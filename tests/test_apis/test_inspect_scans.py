"""`pcssl inspect` on folders of scans."""

import laspy
import numpy as np
import pytest
from pyproj import CRS

from pcssl import apis, io
from pcssl.apis.data import inspect_scans
from pcssl.apis.data.inspect_scans import ScanInspection
from pcssl.cli import main
from pcssl.structures import PointCloud

CORNER, US_FOOT = np.array([700_000.0, 6_600_000.0, 100.0]), 1200 / 3937


def tile(path, place=(0, 0), codes=(2, 6), count=6000, epsg=2154, unit=1.0, **fields):
    """50 m square. The last of `codes` fills the eastern fifth, which is 8 m higher."""
    rng = np.random.default_rng([*path.name.encode(), *path.parent.name.encode()])
    points = rng.random((count, 3)) * (50, 50, 0.5)
    is_east = points[:, 0] > 40
    points = (points + np.outer(is_east, (0, 0, 8)) + CORNER + 50 * np.r_[place, 0]) / unit
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [0.001] * 3, points[0].round()
    if epsg:
        header.add_crs(CRS.from_epsg(epsg))
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    data.classification = np.where(is_east, codes[-1], codes[0])
    for name, values in fields.items():
        data[name] = np.resize(values, count)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.write(path)
    return laspy.read(path)


@pytest.fixture
def maps(monkeypatch):
    """The sites of each map that is drawn."""
    drawn, draw = [], inspect_scans.tile_map
    monkeypatch.setattr(
        inspect_scans, "tile_map", lambda sites, names: drawn.append(sites) or draw(sites, names)
    )
    return drawn


def test_the_findings_are_what_laspy_reads(tmp_path):
    tiles = [
        tile(tmp_path / "a.laz", intensity=[5, 900]),
        tile(tmp_path / "b.laz", (1, 0), (2, 5), 12_000, intensity=[3, 40]),
    ]
    found = apis.inspect(tmp_path)
    codes, counts = np.unique(np.hstack([t.classification for t in tiles]), return_counts=True)
    assert found.class_points == dict(zip(codes, counts, strict=True))
    assert found.classes == {"2": 2, "5": 1, "6": 1}
    assert found.densities[::2] == pytest.approx((2.4, 4.8), rel=0.08)
    assert found.ranges["intensity"] == (3, 900, 2) and found.units == {"metre": 2}
    assert "Lambert-93 (EPSG:2154)" in found.facts()["Coordinate system"]
    assert "6 building: " in str(found) and "--keep-size" not in str(found)


def test_feet_are_measured_in_metres_and_mapped_in_feet(tmp_path, maps):
    data = tile(tmp_path / "in/a.laz", epsg=2263, unit=US_FOOT)
    found = apis.inspect(tmp_path / "in", tmp_path / "page.html")
    assert found.units == {"US survey foot": 1}
    assert (found.lengths[0], found.densities[0]) == pytest.approx((50, 2.4), rel=0.08)
    (((view,),),) = maps
    assert view.bounds == pytest.approx(
        np.c_[data.header.mins, data.header.maxs][:2].ravel(), abs=4
    )


def test_withheld_points_are_counted_apart_and_a_missing_unit_beside_feet_is_named(tmp_path):
    tile(tmp_path / "a.laz", epsg=2263, unit=US_FOOT, withheld=[0, 0, 1])
    tile(tmp_path / "b.laz", epsg=None)
    found = apis.inspect(tmp_path)
    assert (found.withheld, sum(found.class_points.values())) == (2000, 10_000)
    assert "state no unit: b.laz" in " ".join(found.notes())


def test_neighbours_share_a_map_on_which_classes_lie_where_they_are(tmp_path, maps):
    for name, place in {"a": (0, 0), "b": (1, 0), "c": (2, 0), "far": (40, 9)}.items():
        tile(tmp_path / f"in/${name}^$.laz", place)
    apis.inspect(tmp_path / "in", tmp_path / "page.html")
    (near,), ((far,),) = maps
    assert len(near) == 3 and "far" in far.name
    columns = far.codes.shape[1]
    assert set(far.codes[:, : columns * 3 // 4].ravel()) <= {2, -1}
    assert set(far.codes[:, columns * 6 // 7 :].ravel()) <= {6, -1}
    assert (tmp_path / "page.html").read_text().count("data:image/png") == 2


def test_tiles_beyond_the_limit_are_outlines(tmp_path, maps, monkeypatch):
    monkeypatch.setattr(inspect_scans, "_MOST_DRAWN", 2)
    for x in range(3):
        tile(tmp_path / f"in/{x}.laz", (x, 0), count=500)
    apis.inspect(tmp_path / "in", tmp_path / "page.html")
    assert [view.heights.size > 0 for view in maps[0][0]] == [True, True, False]


def test_sweeps_about_their_own_origins_get_a_map_each_and_advice_on_groups(tmp_path, maps):
    (tmp_path / "in").mkdir()
    for number, sides in enumerate([(120, 30, 3), (30, 120, 3)]):
        points = (np.random.default_rng(number).random((900, 3)) - 0.5) * sides
        io.write(tmp_path / f"in/{number}.ply", PointCloud(points, {"label": np.arange(900) % 2}))
    found = apis.inspect(tmp_path / "in", tmp_path / "page.html")
    assert [len(site) for site in maps[0]] == [1, 1] and "group=NAME" in found.notes()[0]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({}, None),
        ({"codes": (2, 9)}, "only one scan"),
        ({"classification": [2] * 3000 + [6] * 2990 + [9] * 10}, "under 20 points"),
        ({"classification": [1, 2, 6, 7]}, "dataset.unlabelled=[0,1,7]"),
        ({"epsg": None}, None),
        ({"count": 60_000}, "b.laz is 10 times as dense as a.laz"),
        ({"intensity": [7]}, "cannot read intensity, since it is absent or all 0 in a.laz"),
    ],
)
def test_each_note_appears_for_its_cause(tmp_path, second, words):
    tile(tmp_path / "a.laz")
    tile(tmp_path / "b.laz", (1, 0), **second)
    notes = apis.inspect(tmp_path).notes()
    assert words in " ".join(notes) if words else notes == []


def test_unlabelled_tiles_are_scans_even_in_subfolders_and_objects_are_not(tmp_path):
    for folder in ("north", "south"):
        tile(tmp_path / "tiles" / folder / "a.laz", codes=[0], epsg=None)
        tile(tmp_path / "cars" / folder / "a.laz", epsg=None, unit=10)
    found = apis.inspect(tmp_path / "tiles")
    assert isinstance(found, ScanInspection) and found.facts()["Labels"] == "none"
    assert apis.inspect(tmp_path / "cars").classes == {"north": 1, "south": 1}
    assert apis.inspect(tmp_path / "cars", kind="scans").classes == {"2": 2, "6": 2}
    assert apis.inspect(tmp_path / "tiles", kind="objects").classes == {"north": 1, "south": 1}


def test_another_field_of_classes_a_single_point_and_a_bad_file(tmp_path, capsys):
    tile(tmp_path / "in/a.laz", user_data=[3, 3, 4])
    tile(tmp_path / "in/point.laz", (5, 5), count=1)
    (tmp_path / "in/a&b.laz").write_text("cut")
    page = tmp_path / "page.html"
    arguments = ["inspect", str(tmp_path / "in"), "--label-field", "user_data", "--out", str(page)]
    assert main(arguments) == 1
    assert "3: 4,000 (66.7%)" in capsys.readouterr().out and "a&amp;b.laz" in page.read_text()


def test_a_folder_of_unreadable_scans_is_reported(tmp_path):
    (tmp_path / "a.laz").write_text("cut")
    found = apis.inspect(tmp_path, tmp_path / "page.html", kind="scans")
    assert list(found.bad) == ["a.laz"] and "0 readable; 1 unreadable" in str(found)
