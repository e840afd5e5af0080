"""A user's file as one scene."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError, require_choice, suggest
from pcssl.io.columns import column_names, field_named, is_whole, label_field_of
from pcssl.io.coordinate_systems import Units, may_be_in_feet, stated_units
from pcssl.ops.filtering.surfaces import scan_normals
from pcssl.runtime.spill import by_chunks, rows_where
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..objects import CHANNELS, ObjectReader
from ..transforms import EstimateNormals
from .codes import (
    INSTANCE_FIELDS,
    NOISE_CODES,
    has_codes,
    has_id,
    instance_numbers,
    is_classification,
    merged,
)

# The fields that are read whether or not a backbone asks for them.
USUAL_CHANNELS = (*CHANNELS, "return_number", "number_of_returns")
_LARGEST_CODE = 2**31 - 1


@dataclass(frozen=True)
class ScanReader:
    """Training and every command read scans through this.

    Args:
        up_axis: Of the files. By default z, or y in a format that prescribes it.
        columns: The name of each column, for the files that do not name their own.
        label_field: By default the first of `label`, `classification` and `class`.
        unlabelled: The codes that mean no label, as do negative ones and NaN. By default that is 0
            in a field called classification, as in LAS, and none in any other. A scan is then
            unlabelled too if all its points have what tools fill in: 1 there, and 0 elsewhere.
        reads_labels: If false, as where boxes are the labels, a field of labels is ignored.
        channels: The fields to read besides `USUAL_CHANNELS`, in any program's spelling.
        converts_units: Whether coordinates are turned into metres.
        units: Those of the files that state none. By default their coordinates stay as they are.
        classes: Groups of codes that are classes for certain. Each is merged into its first code.
        instance_fields: If instances are wanted, the fields that may hold their ids.
        reads_marks: Whether the returns and the marks of withheld points and noise are read.
        optional_channels: Those of `color` and `normal` that a file may lack. Its normals are then
            estimated, or taken from its faces, and its colour is zeros.
    """

    up_axis: str | None = None
    columns: str | Sequence[str] | None = None
    label_field: str | None = None
    unlabelled: Sequence[int] | None = None
    reads_labels: bool = True
    channels: Sequence[str] = ()
    converts_units: bool = True
    units: Units | None = None
    classes: Sequence[Sequence[int]] = ()
    instance_fields: Sequence[str] = ()
    reads_marks: bool = True
    optional_channels: Sequence[str] = ()

    def __post_init__(self) -> None:
        if reserved := {POINT_LABELS, INSTANCES}.intersection(self.channels):
            raise _not_a_channel(min(reserved))
        for name in self.optional_channels:
            require_choice("optional_channels", name, ("color", "normal"))

    def up_axis_of(self, path: str | Path) -> str:
        return self.up_axis or ("y" if Path(path).suffix.lower() == ".glb" else "z")

    def source(self, path: str | Path) -> PointCloud:
        """The cloud as it is stored. A table may lack the label column that `columns` names."""
        names = column_names(self.columns or ())
        field = label_field_of(names, self.label_field)
        try:
            return io.read(path, self.columns, if_unnamed=True)
        except PcsslError:
            with suppress(PcsslError):
                if field is not None:
                    return io.read(path, [e for e in names if e != field], if_unnamed=True)
            raise

    def units_of(self, source: PointCloud, path: str | Path) -> Units | None:
        """Those from which `inputs` converts, if it does."""
        if not self.converts_units:
            return None
        if self.units is None and may_be_in_feet(source):
            raise PcsslError(
                f"The coordinate system of {path} speaks of feet, but gives no unit for x and y "
                "that PROJ can read. Export it with a complete one, or give the unit by "
                "dataset.units, or in predict and embed by --voxel-size."
            )
        return stated_units(source, path) or self.units

    def inputs(self, source: PointCloud, path: str | Path) -> PointCloud:
        """All points, with z up, in metres, and with only the fields that a backbone can read.

        A mesh gives its vertices. A field of zeros is left out, since LAS has room for colour
        whether or not there is any. The header has the `units` from which it was converted.
        """
        fields = {}
        for name in (*(USUAL_CHANNELS if self.reads_marks else CHANNELS), *self.channels):
            # The readers have given `CHANNELS` their names, if the values are of that kind.
            stored = name if name in CHANNELS else field_named(source.fields, name)
            values = source.fields.get(stored or name)
            if values is not None and values.dtype.kind in "biuf" and values.any():
                fields[name] = by_chunks(_finite, values) if values.dtype.kind == "f" else values
        missing = set(self.optional_channels) - fields.keys()
        if "color" in missing:
            fields["color"] = np.zeros((len(source), 3), np.float32)
        if "normal" in missing and source.is_mesh:
            fields["normal"] = EstimateNormals()(source, np.random.default_rng(0)).fields["normal"]
        cloud = PointCloud(source.points, fields, header=source.header)
        cloud, units = (
            ObjectReader(self.up_axis).as_points(cloud, path),
            self.units_of(source, path),
        )
        points = cloud.points if units is None or units.are_metres else _in_metres(cloud, units)
        if "normal" in missing and not source.is_mesh:
            cloud = cloud.with_fields(normal=scan_normals(points).astype(np.float32))
        return replace(cloud, points=points, header={**cloud.header, "units": units})

    def labelled(self, source: PointCloud, path: Path) -> tuple[PointCloud, str | None]:
        """The `inputs` with the file's codes as `label`, and the name of the field of codes.

        Withheld points are left out, and so is noise unless it is a class. If instances are wanted,
        a scan with ids and no classes has the codes 0 and 1, and the field is that of the ids.
        """
        cloud, field = self.inputs(source, path), label_field_of(source.fields, self.label_field)
        id_field = self.id_field_of(source, path)
        channels = {field_named(source.fields, name) for name in self.channels}
        if taken := channels & {field, id_field} - {None}:
            raise _not_a_channel(str(taken.pop()))
        labels = self._labels(source, field, path) if self.reads_labels and field else None
        if id_field is not None:
            ids = source.fields[id_field]
            if (labels is None or labels.max() < 0) and has_id(ids, path).any():
                labels, field = has_id(ids, path).astype(np.int32), id_field
            if labels is not None:
                cloud = cloud.with_fields(**{INSTANCES: instance_numbers(ids, labels, path)})
        is_noise = noise_points(source, NOISE_CODES)
        if labels is not None:
            cloud = cloud.with_fields(**{POINT_LABELS: labels})
            is_noise &= (labels < 0) | (field != "classification")
        if self.reads_marks:
            cloud = without(cloud, withheld_points(source) | is_noise, path)
        header = {"units": cloud.header["units"]}
        return replace(cloud, header=header), None if labels is None else field

    def _labels(self, source: PointCloud, field: str, path: Path) -> np.ndarray | None:
        if source.fields[field].dtype.kind not in "biuf":
            return None
        codes = by_chunks(lambda part: np.nan_to_num(part, nan=-1), source.fields[field])
        if codes.ndim != 1 or not is_whole(codes) or codes.max() > _LARGEST_CODE:
            raise PcsslError(
                f"The field {field!r} of {path} does not hold a class number for each point. Name "
                "the one that does by --cfg-options dataset.label_field=NAME."
            )
        # In LAS, 0 is "never classified" and 1 is "unclassified".
        usual, filler = ({0}, 1) if is_classification(field) else (set(), 0)
        unlabelled = usual.difference(*self.classes) if self.unlabelled is None else self.unlabelled
        none = has_codes(codes, list(unlabelled)) | (codes < 0)
        if self.reads_marks:
            none |= withheld_points(source)
        if self.unlabelled is None and (none | has_codes(codes, [*usual, filler])).all():
            none[:] = True

        def labels_of(codes: np.ndarray, none: np.ndarray) -> np.ndarray:
            return np.where(none, -1, merged(codes.astype(np.int64), self.classes)).astype(np.int32)

        return by_chunks(labels_of, codes, none)

    def id_field_of(self, source: PointCloud, path: Path) -> str | None:
        """The first of `instance_fields` that holds an id, or else the first that the scan has."""
        names = [field_named(source.fields, name) for name in self.instance_fields]
        present = [name for name in names if name is not None]
        for name in present:
            ids = source.fields[name]
            if ids.dtype.kind not in "biuf" or ids.ndim != 1 or (ids[has_id(ids, path)] % 1).any():
                raise PcsslError(
                    f"The field {name!r} of {path} does not hold a whole number for each point. "
                    "Name the one with the ids by --cfg-options dataset.instance_field=NAME."
                )
            if has_id(ids, path).any():
                return name
        return next(iter(present), None)

    def is_id_field(self, field: str | None) -> bool:
        return any(field_named([field or ""], name) for name in self.instance_fields)

    def why_unlabelled(self, path: Path) -> str:
        source = self.source(path)
        fields = source.fields
        if self.instance_fields and self.id_field_of(source, path) is None:
            return self.why_no_ids(path, fields)
        if field := label_field_of(fields, self.label_field):
            if fields[field].dtype.kind not in "biuf":
                return f"The field {field!r} of {path} holds words. Give each class a number."
            return "They need two classes or more, besides the codes of dataset.unlabelled."
        if self.instance_fields:
            return "They need points that have an id, and points of the background that have none."
        if self.label_field and fields:
            return f"{path} has no field {self.label_field!r}. {suggest(self.label_field, fields)}"
        return (
            f"{path} has the fields {', '.join(['x', 'y', 'z', *fields])}. Name the one with the "
            "classes by --cfg-options dataset.label_field=NAME, or give a table's columns by "
            "--columns, such as x,y,z,label."
        )

    def why_no_ids(self, path: Path, fields: Iterable[str]) -> str:
        return (
            f"{path} has no field {' or '.join(self.instance_fields or INSTANCE_FIELDS)}, but only "
            f"{', '.join(['x', 'y', 'z', *fields])}. Name the one with the objects' ids by "
            "--cfg-options dataset.instance_field=NAME."
        )


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


def _in_metres(cloud: PointCloud, units: Units) -> np.ndarray:
    """LAS in feet is rounded to millimetres.

    If it was made from a file in metres, that restores the coordinates, and so the same voxels.
    """
    points = by_chunks(lambda part: part * units.scale, cloud.points)
    is_survey = "las" in cloud.header and units.horizontal > 0.1
    return by_chunks(lambda part: part.round(3), points) if is_survey else points


def withheld_points(source: PointCloud) -> np.ndarray:
    """A mask of the points that LAS's flag marks as deleted, also in a file converted from LAS."""
    flags = source.fields.get(field_named(source.fields, "withheld") or "withheld")
    is_flag = flags is not None and flags.dtype.kind in "biuf" and flags.ndim == 1
    return np.asarray(flags == 1) if is_flag else np.zeros(len(source), bool)


def noise_points(source: PointCloud, codes: Iterable[int]) -> np.ndarray:
    """A mask of the points to which a LAS file gives one of these codes of noise."""
    if "las" not in source.header or "classification" not in source.fields:
        return np.zeros(len(source), bool)
    return has_codes(source.fields["classification"], list(codes))


def without(cloud: PointCloud, is_left_out: np.ndarray, source: str | Path) -> PointCloud:
    if is_left_out.all():
        raise PcsslError(f"Every point of {source} is withheld or marked as noise. Leave it out.")
    return cloud.select(rows_where(~is_left_out)) if is_left_out.any() else cloud


def further_channels(names: Iterable[str]) -> tuple[str, ...]:
    """The `channels` of a reader for a backbone that reads `names`."""
    return tuple(sorted(set(names) - set(USUAL_CHANNELS)))


def _not_a_channel(field: str) -> PcsslError:
    return PcsslError(
        f"The field {field!r} holds the labels, so it cannot also be an input. Remove it from "
        "model.backbone.channels."
    )
