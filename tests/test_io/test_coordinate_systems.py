"""The units that a LAS file states."""

import laspy
import numpy as np
import pytest
from pyproj import CRS

from pcssl import io
from pcssl.datasets.scenes.scans import ScanReader
from pcssl.errors import PcsslError
from pcssl.io.coordinate_systems import is_geographic, named_units, stated_units

FOOT, US_FOOT = 0.3048, 1200 / 3937


def wkt(system, version="WKT1_GDAL"):
    return {2112: CRS(system).to_wkt(version).encode() + b"\0"}


def keys(values, doubles=()):
    """GeoTIFF's directory. The key 3077 points into the record of doubles."""
    rows = [(key, 34736 * (key == 3077), 1, value) for key, value in values.items()]
    directory = {34735: np.uint16([(1, 1, 0, len(rows)), *rows]).tobytes()}
    return directory | ({34736: np.float64(doubles).tobytes()} if doubles else {})


def scan(path, records, wkt_bit=False):
    header = laspy.LasHeader(version="1.4", point_format=1)
    header.global_encoding.wkt = wkt_bit
    header.vlrs.extend(laspy.VLR("LASF_Projection", key, "", data) for key, data in records.items())
    data = laspy.LasData(header)
    data.x, data.y, data.z = np.random.default_rng(0).random((3, 30)) * 10
    data.write(path / "a.las")
    return io.read(path / "a.las")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ({}, None),
        (wkt("EPSG:2154"), (1, 1)),
        (wkt("EPSG:2263"), (US_FOOT, US_FOOT)),
        (wkt("EPSG:2263", "WKT1_ESRI"), (US_FOOT, US_FOOT)),
        (wkt("EPSG:2222+5703", "WKT2_2019"), (FOOT, 1)),
        (wkt("EPSG:2991+6360"), (1, US_FOOT)),
        ({2112: b'LOCAL_CS["site",UNIT["foot",0.3048]]'}, (FOOT, FOOT)),
        ({2112: b'LOCAL_CS["site",UNIT["unknown",1]]'}, None),
        ({2112: b'PROJCS["UTM 32N"]'}, None),
        (keys({3072: 2263}), (US_FOOT, US_FOOT)),
        (keys({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}), (FOOT, FOOT)),
        (keys({3072: 26910, 3076: 9003, 4096: 5703}), (US_FOOT, 1)),
        (keys({3072: 26910, 4096: 5703, 4099: 9003}), (1, US_FOOT)),
        (keys({3072: 26910, 4096: 5103}), (1, 1)),
        (keys({3076: 32767, 3077: 1}, [7.0, 0.5]), (0.5, 0.5)),
        (keys({1024: 1, 2048: 4269}), None),
        (keys({3072: 2263}) | {2112: b"''"}, (US_FOOT, US_FOOT)),
        (keys({4099: 9002}) | wkt("EPSG:26910"), (1, FOOT)),
    ],
)
def test_the_units_are_those_of_the_system(tmp_path, records, expected):
    cloud = scan(tmp_path, records)
    assert stated_units(cloud, "a.las") == pytest.approx(expected) and not is_geographic(cloud)


def test_of_two_systems_the_header_says_which_counts(tmp_path):
    records = wkt("EPSG:2154") | keys({3072: 2222, 4099: 9002})
    assert stated_units(scan(tmp_path, records, wkt_bit=True), "a.las") == (1, 1)
    assert stated_units(scan(tmp_path, records, wkt_bit=False), "a.las") == (FOOT, FOOT)


@pytest.mark.parametrize(
    ("records", "words"),
    [
        (wkt("EPSG:4326"), "seem to be degrees"),
        (wkt("EPSG:4979", "WKT2_2019"), "seem to be degrees"),
        (wkt("EPSG:4269+5703"), "seem to be degrees"),
        (keys({2048: 4326}), "seem to be degrees"),
        (wkt("EPSG:4978"), "geocentric"),
        ({2112: b'PROJCS["Ohio North (US feet)"]'}, "speaks of feet"),
    ],
)
def test_a_system_that_gives_no_metres_with_z_up_is_refused(tmp_path, records, words):
    with pytest.raises(PcsslError, match=words):
        ScanReader().inputs(scan(tmp_path, records), "a.las")


def test_units_by_name():
    assert named_units("mm") == (0.001, 0.001)
    assert named_units("m+us-ft") == pytest.approx((1, US_FOOT))
    with pytest.raises(PcsslError, match="'feet' is no known unit"):
        named_units("feet")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("autzen_trim.laz", (FOOT, FOOT)), ("plane.laz", (1, 1)), ("test1_4.las", (US_FOOT, US_FOOT))],
)
def test_real_files(shared, name, expected):
    assert stated_units(io.read(shared / "data/files/las" / name), name) == pytest.approx(expected)
