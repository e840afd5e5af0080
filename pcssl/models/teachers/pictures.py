"""The pictures of a cloud: real renders where they are given, else drawn from its points."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from pcssl import ops
from pcssl.errors import PcsslError, first_line
from pcssl.registry import MODELS
from pcssl.structures import PointBatch

_ULIP_STEP_DEGREES = 12


@MODELS.register_module()
class Pictures:
    """Fixed views of each cloud.

    Args:
        views: (azimuth, elevation) in degrees.
        relief: See `pcssl.ops.render`.
        folder: Real renders in ULIP's layout, `<id>/<id>_r_<azimuth>.png`. Each view takes the
            nearest stored azimuth.
    """

    def __init__(
        self,
        size: int = 64,
        views: Sequence[Sequence[float]] = ((35, 25),),
        relief: float = 0.5,
        folder: str | None = None,
    ) -> None:
        if not views or any(not isinstance(view, Sequence) or len(view) != 2 for view in views):
            raise PcsslError(
                f"model.pictures.views must list (azimuth, elevation) pairs, not {views!r}."
            )
        self.size, self.views, self.relief = size, views, relief
        self.folder = None if folder is None else Path(folder).expanduser()

    def check(self, ids: Sequence[str]) -> None:
        """Refuse a folder of renders that lacks any of these samples."""
        if missing := [path for name in ids for path in self._paths(name) if not path.is_file()]:
            raise PcsslError(
                f"{len(missing)} renders are missing, such as {missing[0]}. Fetch them, or set "
                "model.pictures.folder=None to draw all pictures from the points."
            )

    def __call__(self, batch: PointBatch) -> Tensor:
        """`[B, views, 3, size, size]` uint8, on the batch's device."""
        if self.folder is not None:
            stored = np.array(
                [[self._read(path) for path in self._paths(name)] for name in batch.ids]
            )
            return (
                torch.from_numpy(stored).permute(0, 1, 4, 2, 3).contiguous().to(batch.coords.device)
            )
        drawn = [
            ops.render(
                batch.coords,
                ops.Camera.orbit(*view),
                self.size,
                relief=self.relief,
                offsets=batch.offsets,
            )
            for view in self.views
        ]
        return (torch.stack(drawn, dim=1) * 255).round().byte()

    def _paths(self, name: str) -> list[Path]:
        if self.folder is None:
            return []
        angles = (
            round(azimuth / _ULIP_STEP_DEGREES) * _ULIP_STEP_DEGREES % 360
            for azimuth, _ in self.views
        )
        return [self.folder / name / f"{name}_r_{angle:03d}.png" for angle in angles]

    def _read(self, path: Path) -> np.ndarray:
        try:
            with Image.open(path) as stored:
                picture = Image.alpha_composite(
                    Image.new("RGBA", stored.size, "white"), stored.convert("RGBA")
                )
        except OSError as error:
            raise PcsslError(
                f"The render {path} cannot be read ({first_line(error)}). Fetch it again."
            ) from error
        square = (self.size, self.size)
        return np.asarray(
            ImageOps.pad(picture.convert("RGB"), square, Image.Resampling.BILINEAR, "white")
        )
