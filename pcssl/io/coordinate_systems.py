"""The units of a LAS file's coordinates, from its WKT or its GeoTIFF keys."""

import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .las import projection_records

# The ids of LAS's records.
_WKT, _GEO_KEYS, _GEO_DOUBLES = 2112, 34735, 34736
# The ids of GeoTIFF's keys, and the values of the first.
_MODEL_TYPE, _GEODETIC_CRS, _PROJECTED_CRS, _VERTICAL_CRS = 1024, 2048, 3072, 4096
_LINEAR_UNIT, _LINEAR_UNIT_SIZE, _VERTICAL_UNIT = 3076, 3077, 4099
_GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 2, 3


class Units(NamedTuple):
    """The length in metres of one unit of x and y, and of one unit of z."""

    horizontal: float
    vertical: float

    @property
    def scale(self) -> np.ndarray:
        """The factors that turn x, y and z into metres."""
        return np.array([self.horizontal, self.horizontal, self.vertical])

    @property
    def are_metres(self) -> bool:
        return self == (1, 1)


class _System(NamedTuple):
    horizontal: float | None = None
    vertical: float | None = None
    is_geographic: bool = False
    is_geocentric: bool = False
    unreadable_wkt: str = ""

    @property
    def is_known(self) -> bool:
        return bool(self.horizontal or self.is_geographic or self.is_geocentric)


def is_geographic(cloud: PointCloud) -> bool:
    """Whether the file's coordinate system gives x and y as longitude and latitude."""
    return _system_of(cloud).is_geographic


def stated_units(cloud: PointCloud, source: str | Path) -> Units | None:
    """None if the file states none. Without a vertical unit, z has that of x and y."""
    system = _system_of(cloud)
    if system.is_geocentric:
        raise PcsslError(f"{source} has geocentric coordinates, in which z is not up. Project it.")
    if system.horizontal is None:
        return None
    return Units(system.horizontal, system.vertical or system.horizontal)


def may_be_in_feet(cloud: PointCloud) -> bool:
    """Whether a coordinate system that gives no unit for x and y still speaks of feet."""
    system = _system_of(cloud)
    has_feet = re.search("foot|feet|ftus", system.unreadable_wkt, re.IGNORECASE)
    return system.horizontal is None and (bool(has_feet) or system.vertical not in (None, 1))


def _system_of(cloud: PointCloud) -> _System:
    data = {record.record_id: record.record_data_bytes() for record in projection_records(cloud)}
    if not data:
        return _System()
    of_wkt = _from_wkt(data.get(_WKT, b"").strip(b"\0 '\"").decode(errors="replace"))
    of_keys = _from_keys(data.get(_GEO_KEYS, b""), data.get(_GEO_DOUBLES, b""))
    # Many files have both, though only one is allowed. A bit in the header says which counts.
    first, second = of_wkt, of_keys
    if not cloud.header["las"].global_encoding.wkt:
        first, second = second, first
    if not first.is_known:
        first, second = second, first
    agree = second.horizontal in (None, first.horizontal)
    vertical = first.vertical or (second.vertical if agree else None)
    return first._replace(vertical=vertical, unreadable_wkt=of_wkt.unreadable_wkt)


@cache
def _from_wkt(text: str) -> _System:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        return _from_crs(CRS.from_wkt(text))
    except CRSError:
        return _System(is_geographic="GEOGCS" in text and "PROJCS" not in text, unreadable_wkt=text)


def _from_crs(crs: Any) -> _System:
    if crs.is_geographic or crs.is_geocentric:
        return _System(is_geographic=crs.is_geographic, is_geocentric=crs.is_geocentric)
    sizes = {
        axis.direction in ("up", "down"): _rounded(axis.unit_conversion_factor)
        for axis in crs.axis_info
        if axis.unit_conversion_factor > 0
        and (axis.unit_name.lower(), axis.unit_conversion_factor) != ("unknown", 1)
    }
    return _System(sizes.get(False), sizes.get(True))


@cache
def _from_keys(directory: bytes, doubles: bytes) -> _System:
    """A key for a unit overrides the unit of the system that another key names."""
    numbers = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    entries = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    keys = {key: value for key, location, _, value in entries if location == 0}
    sizes = [
        numbers[offset]
        for key, location, _, offset in entries
        if (key, location) == (_LINEAR_UNIT_SIZE, _GEO_DOUBLES) and offset < len(numbers)
    ]
    system, model = _from_epsg(keys.get(_PROJECTED_CRS)), keys.get(_MODEL_TYPE)
    if not system.is_known and model in (_GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL):
        system = _System(None, None, model == _GEOGRAPHIC_MODEL, model == _GEOCENTRIC_MODEL)
    if model is None and not keys.keys() & {_PROJECTED_CRS, _LINEAR_UNIT}:
        system = _from_epsg(keys.get(_GEODETIC_CRS))
    if system.is_geographic or system.is_geocentric:
        return system
    custom = next((_rounded(size) for size in sizes if 0 < size < np.inf), None)
    vertical = _from_epsg(keys.get(_VERTICAL_CRS)).vertical or system.vertical
    return _System(
        _unit_size(keys.get(_LINEAR_UNIT)) or custom or system.horizontal,
        _unit_size(keys.get(_VERTICAL_UNIT)) or vertical,
    )


def _from_epsg(code: int | None) -> _System:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        return _from_crs(CRS.from_epsg(code)) if code else _System()
    except CRSError:  # 32767 stands for a system of the user's own
        return _System()


def _unit_size(code: int | None) -> float | None:
    from pyproj.database import get_units_map

    units = get_units_map("EPSG", "linear").values() if code else ()
    return next((_rounded(unit.conv_factor) for unit in units if unit.code == str(code)), None)


def _rounded(size: float) -> float:
    """Files give the US survey foot, 1200/3937 m, to different numbers of digits."""
    return float(f"{size:.12g}")


def named_units(name: str) -> Units:
    """For one of PROJ's names, such as `ft`, or two with a `+` between: `m+us-ft`."""
    from pyproj.database import get_units_map

    units = get_units_map(category="linear").values()
    sizes = {
        unit.proj_short_name: _rounded(unit.conv_factor) for unit in units if unit.proj_short_name
    }
    horizontal, _, vertical = name.partition("+")
    if not sizes.keys() >= {horizontal, vertical or horizontal}:
        raise PcsslError(
            f"{name!r} is no known unit. Give m, cm, mm, ft or us-ft, or one for x and y and "
            "another for z, as in m+us-ft."
        )
    return Units(sizes[horizontal], sizes[vertical or horizontal])
