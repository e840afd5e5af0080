"""Whether a scan is like those that a model was trained on, in its density and its units."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

from pcssl.checkpoint import DataInfo
from pcssl.errors import PcsslError
from pcssl.io.coordinate_systems import Units

from .facts import Measures, SceneStats

_MIN_POINTS_TO_JUDGE = 32
# A scan may have this many times the spacing of the sparsest one learned: a ninth of its density.
_MAX_SPARSENESS = 3
# A scan whose spacing and height both differ by over this factor may be in feet for metres.
_MIX_UP = 2.2
_UNITS_IN_A_METRE = {"feet": 1 / 0.3048, "centimetres": 100, "millimetres": 1000}


def with_scans(record: DataInfo, scans: Sequence[SceneStats], given: Units | None) -> DataInfo:
    """`record` with the spacing, the height and the units of the scans that were trained on.

    Args:
        given: The units in which those that state none were read.
    """
    units = {Units(*scan.units) if scan.units else None for scan in scans}
    usual = given
    if given is None or given not in units:
        usual = next(iter(units)) if len(units) == 1 and Units(1, 1) not in units else None
    return replace(
        record,
        units=None if usual is None else list(usual),
        has_known_units=any(units),
        spacing=median(scan.measures.spacing for scan in scans),
        max_spacing=max(scan.measures.spacing for scan in scans),
        height=median(scan.measures.height for scan in scans),
    )


def require_dense(
    scan: Measures,
    record: DataInfo,
    voxel_size: float,
    source: str,
    advice_for_units: Callable[[float], str] | None = None,
) -> None:
    """Refuse a scan that is far sparser than the training data. Lengths are in the model's units.

    Args:
        advice_for_units: If the scan's units are not known: what to do if its numbers are so many
            times too large. It is given only for a scan whose height is as far off as its spacing.
    """
    if record.max_spacing is None or scan.points < _MIN_POINTS_TO_JUDGE:
        return
    # The network never sees points closer than half a voxel.
    sparseness = scan.spacing / max(record.max_spacing, voxel_size / 2)
    wider = scan.spacing / (record.spacing or voxel_size)
    higher = scan.height / max(record.height or 0, voxel_size)
    if advice_for_units and min(sparseness, higher) > _MIX_UP and higher > wider / 10:
        name, factor = min(
            _UNITS_IN_A_METRE.items(), key=lambda unit: max(unit[1] / higher, higher / unit[1])
        )
        raise PcsslError(
            f"The voxel size {voxel_size:g} does not suit {source}, whose points lie {wider:.3g} "
            f"times as far apart as in the training data, and which is {higher:.3g} times as high. "
            f"If it is in {name} and that was in metres, {advice_for_units(factor)}."
        )
    if sparseness > _MAX_SPARSENESS:
        doubt = " If it is in feet, export it with its coordinate system."
        raise PcsslError(
            f"{source} is far sparser than the data that the model was trained on: its points lie "
            f"{scan.spacing:.2g} apart, and those of the sparsest training scan "
            f"{record.max_spacing:.2g}. Use a denser scan, or train on scans like this one."
            + (doubt if advice_for_units else "")
        )


def require_same_units(scan: Measures, record: DataInfo, source: str, way_out: str) -> None:
    """Refuse a scan that looks like the training data at a third of its size.

    Call it where `assumes_units`. `require_dense` notices the reverse mix-up.
    """
    if not (record.spacing and record.height) or scan.points < _MIN_POINTS_TO_JUDGE:
        return
    if max(scan.spacing / record.spacing, scan.height / record.height) < 1 / _MIX_UP:
        assumption = (
            "It states no units, and was read in those of the training files."
            if record.has_known_units
            else "The training files stated no units, and were taken to be in metres."
        )
        raise PcsslError(
            f"The points of {source} lie {record.spacing / (scan.spacing or 1e-9):.2g} times as "
            f"close as those of the training data, and it is much lower, as if feet and metres "
            f"were mixed up. {assumption} {way_out}"
        )


def assumes_units(record: DataInfo, states_units: bool) -> bool:
    """Whether reading a scan for this model rests on a guess between feet and metres."""
    if states_units:
        return not record.has_known_units
    return not Units(*record.units or (1, 1)).are_metres
