"""What a checkpoint records about the data that it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from pcssl.runtime.progress import logger


@dataclass(frozen=True, eq=False)
class DataInfo:
    """A checkpoint's `origin`, with a default for whatever the dataset did not record.

    Args:
        up_axis, columns, label_field, unlabelled: The settings by which the files were read.
        classes, instance_field: The same, for a folder of scans.
        units: Metres in a unit of x and y, and of z, for later scans that state none.
        converts_units: Whether scans were turned into metres. If not, no later scan is either.
        has_known_units: Whether the scans' units were stated, and not just taken to be metres.
        skips_marked_points: Whether withheld points and noise were kept from the network.
        optional_channels: Those of the backbone's channels that a scan may lack.
        license: The licence of published weights from which the model stems.
        spacing, max_spacing, height: Of the median scan, and the spacing of the sparsest.
        codes: For a model of scenes, the number by which files name each class.
        learned_sketches: The leak guard's sketch of each cloud whose labels were learned.
        pretrained_sketches: The same for each cloud that was seen without labels.
        learned_scans: By a scan's digest, the share of its length whose labels were learned.
        learned: What the first release stored for objects in place of sketches.
    """

    up_axis: str | None = None
    columns: str | Sequence[str] | None = None
    label_field: str | None = None
    unlabelled: Sequence[int] | None = None
    classes: Mapping[str, Sequence[int]] | None = None
    instance_field: str | None = None
    units: Sequence[float] | None = None
    converts_units: bool | None = None
    has_known_units: bool | None = None
    skips_marked_points: bool | None = None
    optional_channels: Sequence[str] | None = None
    license: str | None = None
    spacing: float | None = None
    max_spacing: float | None = None
    height: float | None = None
    codes: Sequence[int] | None = None
    learned_sketches: Tensor | None = None
    pretrained_sketches: Tensor | None = None
    learned_scans: Mapping[str, float] = field(default_factory=dict)
    learned: Tensor | None = None

    @classmethod
    def of(cls, origin: Mapping[str, Any]) -> "DataInfo":
        return cls(**{key.name: origin[key.name] for key in fields(cls) if key.name in origin})

    def as_origin(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def defaults_for(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """How the training files were read, for those of a reader's `settings` that are None."""
        stored = self.as_origin()
        return {key: stored[key] for key in settings if settings[key] is None and key in stored}

    @property
    def has_learned_labels(self) -> bool:
        records = (self.learned_sketches, self.learned_scans or None, self.learned)
        return any(record is not None for record in records)


def log_inherited(settings: Mapping[str, Any], checkpoint: str | Path) -> None:
    for key, value in settings.items():
        logger.info(f"Reading files with {key}={value}, as for {checkpoint}")
