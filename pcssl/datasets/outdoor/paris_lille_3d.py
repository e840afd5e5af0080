"""Paris-Lille-3D (Roynard et al., 2018)."""

from collections.abc import Sequence
from pathlib import Path

from pcssl.registry import DATASETS

from ..transforms import TransformConfigs
from .base import ScanBenchmark

CLASSES = ["ground", "building", "pole", "bollard", "trash can"]
CLASSES += ["barrier", "pedestrian", "car", "natural"]
_FILES = {name: [f"{name}.ply"] for name in ("Lille1_1", "Lille1_2", "Lille2", "Paris")}


@DATASETS.register_module()
class ParisLille3D(ScanBenchmark):
    """Paris-Lille-3D's four labelled streets, in the benchmark's 9 classes.

    Args:
        root: The folder `training_10_classes`, or the one that holds it.
        test_scans: The scans that are scored, since the benchmark's test labels are withheld.
        skip_missing: Go on without the scans that are absent.
    """

    layout = "training_10_classes/ with Lille1_1.ply, Lille1_2.ply, Lille2.ply and Paris.ply"
    subfolder = "training_10_classes"
    scan_files = _FILES
    code_names = CLASSES

    def __init__(
        self,
        root: str | Path,
        test_scans: str | Sequence[str] = ("Lille2",),
        skip_missing: bool = False,
        split: str = "train",
        preprocessing: TransformConfigs = (),
    ) -> None:
        super().__init__(
            root,
            test_scans,
            skip_missing,
            label_field="class",
            split=split,
            preprocessing=preprocessing,
        )
