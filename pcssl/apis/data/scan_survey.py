"""What `inspect` measures of one scan, and how it tells scans from objects."""

import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pcssl.datasets.folder.catalog import Catalog
from pcssl.datasets.folder.index import IndexedFile
from pcssl.datasets.folder.parsing import ScanParser
from pcssl.datasets.scenes.scans import withheld_points
from pcssl.datasets.transforms.windows import usual_bounds
from pcssl.errors import PcsslError
from pcssl.evaluation.metrics.error_maps import PlanGrid
from pcssl.io import las
from pcssl.io.coordinate_systems import Units, is_geographic
from pcssl.runtime import spill
from pcssl.runtime.cache import cached_arrays, fingerprint
from pcssl.structures import POINT_LABELS, PointCloud
from pcssl.visualization.tile_map import PlanView

_FILES_TO_JUDGE = 5
_SURVEY_FORMATS = (*las.SUFFIXES, ".e57", ".ptx", ".bin")
_SITE_POINTS, _SITE_LENGTH, _ROOM_POINTS = 5_000, 20, 50_000
_MAP_CELLS = 160


def holds_scans(catalog: Catalog, parser: ScanParser) -> bool:
    """Whether most of a few files are scans. Subfolders may be classes, or mere batches."""
    entries = catalog.entries
    if any(entry.value for entry in entries):  # a CSV gives labels to whole files
        return False
    has_classes = len({entry.label for entry in entries} - {""}) > 1
    places = np.unique(np.linspace(0, len(entries) - 1, _FILES_TO_JUDGE).astype(int))
    votes = []
    for path in (catalog.path(entries[place].file) for place in places):
        with suppress(PcsslError, OSError):
            source = parser.source(path)
            sides = np.ptp(usual_bounds(source.points), axis=0)
            is_wide = not source.is_mesh and sides[:2].max() > sides[2]
            is_survey = path.suffix.lower() in _SURVEY_FORMATS and len(source) >= _SITE_POINTS
            is_scan = is_survey and is_wide and sides[:2].max() >= _SITE_LENGTH
            if not (is_scan or has_classes):
                is_scan = (is_wide and len(source) >= _ROOM_POINTS) or is_geographic(source)
                is_scan = is_scan or _labels_of(parser.labelled(source, path)[0]).max() >= 0
            votes.append(is_scan)
    return 2 * sum(votes) > len(votes)


def _labels_of(cloud: PointCloud) -> np.ndarray:
    return cloud.fields.get(POINT_LABELS, np.broadcast_to(-1, len(cloud)))


class ScanSurvey(NamedTuple):
    """Lengths are in metres if the file states its `unit`."""

    system: str  # the name of the coordinate system, or empty
    unit: str  # empty if it is not stated
    bounds: list[float]  # left, right, bottom and top, in the file's own coordinates
    sides: list[float]  # along x, y and z
    density: float  # points for each unit of the area that has any
    withheld: int
    ranges: dict[str, list[float]]  # of each numeric field that is not all 0
    class_points: list[list[int]]  # pairs of a code and its number of points

    @classmethod
    def of(cls, file: IndexedFile) -> "ScanSurvey":
        return cls(**json.loads(_surveyed(file)["survey"].item()))


def plan_view(file: IndexedFile) -> PlanView:
    arrays = _surveyed(file)
    return PlanView(file.name, ScanSurvey.of(file).bounds, arrays["heights"], arrays["codes"])


def _surveyed(file: IndexedFile) -> dict[str, np.ndarray]:
    return cached_arrays(fingerprint("survey", file.info.key), lambda: _survey(file))


def _survey(file: IndexedFile) -> dict[str, np.ndarray]:
    parser = file.parser
    assert isinstance(parser, ScanParser)
    source = parser.source(file.path)
    cloud, field = parser.labelled(source, file.path)
    labels = _labels_of(cloud) if file.info.codes else np.broadcast_to(-1, len(cloud))
    grid = PlanGrid(cloud.points, _MAP_CELLS)
    codes, counts = spill.value_counts(labels)
    codes, counts = codes[codes >= 0], counts[codes >= 0]
    by_code = [np.zeros(grid.shape), *(grid.counts(labels == code) for code in codes)]
    (left, bottom), (rows, columns) = grid.corner.tolist(), grid.shape
    edges = left, left + columns * grid.cell, bottom, bottom + rows * grid.cell
    units = parser.reader.units_of(source, file.path)
    survey = ScanSurvey(
        system=_system_name(source),
        unit=_unit_name(units) if units else "",
        bounds=[edge / (units.horizontal if units else 1) for edge in edges],
        sides=np.ptp(usual_bounds(cloud.points), axis=0).tolist(),
        density=len(cloud) / (np.count_nonzero(grid.counts()) * grid.cell**2),
        withheld=int(withheld_points(source).sum()),
        ranges=_ranges(source, field),
        class_points=np.c_[codes, counts].tolist(),
    )
    return {
        "survey": np.array(json.dumps(survey._asdict()).encode()),
        "heights": grid.highest(cloud.points[:, 2]).astype(np.float32),
        "codes": np.r_[-1, codes].astype(np.int32)[np.argmax(by_code, axis=0)],
    }


def _ranges(source: PointCloud, label_field: str | None) -> dict[str, list[float]]:
    ranges = {}
    for name, values in source.fields.items():
        is_channel = name != label_field and values.dtype.kind in "biuf"
        parts = (values[part] for part in spill.chunks(len(values)) if is_channel)
        finite = (part[np.isfinite(part)] for part in parts)
        if any(
            ends := [float(end(part)) for part in finite if part.size for end in (np.min, np.max)]
        ):
            ranges[name] = [min(ends), max(ends)]
    return ranges


def _system_name(source: PointCloud) -> str:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    if not las.has_coordinate_system(source):
        return ""
    header = source.header["las"]
    with suppress(CRSError):
        if crs := header.parse_crs(prefer_wkt=header.global_encoding.wkt):
            code = crs.to_authority()
            return f"{CRS.from_authority(*code).name} ({':'.join(code)})" if code else crs.name
    return "one without a known name"


def _unit_name(units: Units) -> str:
    from pyproj.database import get_units_map

    known = get_units_map("EPSG", "linear").values()
    horizontal, vertical = (
        next((u.name for u in known if np.isclose(u.conv_factor, size, 1e-8, 0)), f"{size:g} m")
        for size in units
    )
    return horizontal if horizontal == vertical else f"{horizontal}, with heights in {vertical}"
