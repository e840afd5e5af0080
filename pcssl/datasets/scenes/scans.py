"""A user's file as one scene."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcssl import io
from pcssl.errors import PcsslError, suggest
from pcssl.io.columns import column_names, field_named, is_whole, label_field_of
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from ..objects import CHANNELS, ObjectReader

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
    """

    up_axis: str | None = None
    columns: str | Sequence[str] | None = None
    label_field: str | None = None
    unlabelled: Sequence[int] | None = None
    reads_labels: bool = True
    channels: Sequence[str] = ()

    def __post_init__(self) -> None:
        if reserved := {POINT_LABELS, INSTANCES}.intersection(self.channels):
            raise _not_a_channel(min(reserved))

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

    def inputs(self, source: PointCloud, path: str | Path) -> PointCloud:
        """With z up, and only the fields that a backbone can read. A mesh gives its vertices.

        A field of zeros is left out, since LAS has room for colour whether or not there is any.
        """
        fields = {}
        for name in (*USUAL_CHANNELS, *self.channels):
            # The readers have given `CHANNELS` their names, if the values are of that kind.
            stored = name if name in CHANNELS else field_named(source.fields, name)
            values = source.fields.get(stored or name)
            if values is not None and values.dtype.kind in "biuf" and values.any():
                fields[name] = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        cloud = PointCloud(source.points, fields, header=source.header)
        return ObjectReader(self.up_axis).as_points(cloud, path)

    def labelled(self, source: PointCloud, path: Path) -> tuple[PointCloud, str | None]:
        """The `inputs` with the file's codes as `label`, and the name of the field of codes."""
        cloud, field = self.inputs(source, path), label_field_of(source.fields, self.label_field)
        if field and field in (field_named(source.fields, name) for name in self.channels):
            raise _not_a_channel(field)
        if not self.reads_labels or field is None or source.fields[field].dtype.kind not in "biuf":
            return cloud, None
        codes = np.nan_to_num(source.fields[field], nan=-1)
        if codes.ndim != 1 or not is_whole(codes) or codes.max() > _LARGEST_CODE:
            raise PcsslError(
                f"The field {field!r} of {path} does not hold a class number for each point. Name "
                "the one that does by --cfg-options dataset.label_field=NAME."
            )
        # In LAS, 0 is "never classified" and 1 is "unclassified".
        usual, filler = ([0], 1) if "classification" in field.lower() else ([], 0)
        none = np.isin(codes, usual if self.unlabelled is None else self.unlabelled) | (codes < 0)
        if self.unlabelled is None and (none | (codes == filler)).all():
            none[:] = True
        labels = np.where(none, -1, codes.astype(np.int64)).astype(np.int32)
        return PointCloud(cloud.points, {**cloud.fields, POINT_LABELS: labels}), field

    def why_unlabelled(self, path: Path) -> str:
        fields = self.source(path).fields
        if field := label_field_of(fields, self.label_field):
            if fields[field].dtype.kind not in "biuf":
                return f"The field {field!r} of {path} holds words. Give each class a number."
            return "They need two classes or more, besides the codes of dataset.unlabelled."
        if self.label_field and fields:
            return f"{path} has no field {self.label_field!r}. {suggest(self.label_field, fields)}"
        return (
            f"{path} has the fields {', '.join(['x', 'y', 'z', *fields])}. Name the one with the "
            "classes by --cfg-options dataset.label_field=NAME, or give a table's columns by "
            "--columns, such as x,y,z,label."
        )


def further_channels(names: Iterable[str]) -> tuple[str, ...]:
    """The `channels` of a reader for a backbone that reads `names`."""
    return tuple(sorted(set(names) - set(USUAL_CHANNELS)))


def _not_a_channel(field: str) -> PcsslError:
    return PcsslError(
        f"The field {field!r} holds the labels, so it cannot also be an input. Remove it from "
        "model.backbone.channels."
    )
