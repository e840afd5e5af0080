"""The pictures of a cloud: real renders where they are given, else drawn from its points."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from pcssl import ops
from pcssl.errors import PcsslError, first_line, require_choice
from pcssl.registry import MODELS
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.devices import send
from pcssl.structures import PointBatch

_ULIP_STEP_DEGREES = 12
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


@MODELS.register_module()
class Pictures:
    """Fixed views of each cloud, rendered from its points or read from stored renders.

    Args:
        size: Side of a picture, in pixels.
        views: The (azimuth, elevation) of each camera, in degrees.
        relief: Fraction of the shading that comes from lighting the surface. The rest comes from
            depth.
        folder: Real renders in ULIP's layout, `<id>/<id>_r_<azimuth>.png`. Each view takes the
            nearest stored azimuth.
        x_rays: The (azimuth, elevation) of further views that show point density. `pcssl.ops.x_ray`
            always renders them from the points.
        interpolation: How real renders are resized: `bilinear` or `bicubic`.
    """

    def __init__(
        self,
        size: int = 64,
        views: Sequence[Sequence[float]] = ((35, 25),),
        relief: float = 0.5,
        folder: str | None = None,
        x_rays: Sequence[Sequence[float]] = (),
        interpolation: str = "bilinear",
    ) -> None:
        require_choice("model.pictures.interpolation", interpolation, _FILTERS)
        for name, angles in (("views", views), ("x_rays", x_rays)):
            are_pairs = isinstance(angles, Sequence) and all(
                isinstance(view, Sequence) and len(view) == 2 for view in angles
            )
            if not are_pairs or not (views or x_rays):
                raise PcsslError(
                    f"model.pictures.{name} must list (azimuth, elevation) pairs, not {angles!r}."
                )
        self.size, self.views, self.relief, self.x_rays = size, views, relief, x_rays
        self.interpolation = interpolation
        self.folder = None if folder is None else Path(folder).expanduser()

    def check(self, ids: Sequence[str]) -> None:
        """Refuse a folder of renders that lacks any of these samples."""
        if missing := [path for name in ids for path in self._paths(name) if not path.is_file()]:
            raise PcsslError(
                f"{len(missing)} renders are missing, such as {missing[0]}. Fetch them, or set "
                "model.pictures.folder=None to draw all pictures from the points."
            )

    def fingerprint(self, ids: Sequence[str]) -> str:
        """A digest of these samples' renders. It reads only names and sizes, as there are many."""
        paths = (path for name in ids for path in self._paths(name))
        return fingerprint(" ".join(f"{path.name}:{path.stat().st_size}" for path in paths))

    def __len__(self) -> int:
        return len(self.views) + len(self.x_rays)

    def __call__(self, batch: PointBatch) -> Tensor:
        """`[B, views, 3, size, size]` uint8, on the batch's device."""
        views = [self.pick(batch, [view] * len(batch)) for view in range(len(self))]
        return torch.stack(views, dim=1)

    def pick(self, batch: PointBatch, views: Sequence[int]) -> Tensor:
        """`[B, 3, size, size]` uint8: one view of each cloud, by the indices `views`."""
        first_x_ray = len(self) - len(self.x_rays)
        if max(views) < first_x_ray:
            return self._surface_views(batch, views)
        # A CPU is faster on one cloud at a time, which fits in its cache.
        is_alike = batch.is_dense and len(set(views)) == 1
        if len(batch) > 1 and not (is_alike and batch.coords.is_cuda):
            return torch.cat([self.pick(batch.select([n]), [view]) for n, view in enumerate(views)])
        camera = ops.Camera.orbit(*self.x_rays[views[0] - first_x_ray])
        return (ops.x_ray(batch.dense(), camera, self.size) * 255).round().byte()

    def locate(self, points: Tensor) -> Tensor:
        """Project `[B, M, 3]` points into each view, as `[B, views, M, 2]` for `grid_sample`."""
        frames = send(self.frames, points.device, torch.float32)[:, None]  # [views, 1, 4, 3]
        in_camera = ((points[:, None, :, None] - frames[:, :, :1]) * frames[:, :, 1:]).sum(dim=4)
        perspective, parallel = in_camera.split([len(self.views), len(self.x_rays)], dim=1)
        scale = ops.Camera.orbit(0, 0).focal_length(2) / perspective[..., 2:]
        return torch.cat([perspective[..., :2] * scale, parallel[..., :2]], dim=1)

    @cached_property
    def frames(self) -> np.ndarray:
        """`[views, 4, 3]`: each camera's eye and axes."""
        cameras = [ops.Camera.orbit(*angles) for angles in (*self.views, *self.x_rays)]
        return np.stack([np.vstack([camera.eye, camera.axes()]) for camera in cameras])

    def _surface_views(self, batch: PointBatch, views: Sequence[int]) -> Tensor:
        if self.folder is not None:
            stored = [
                self._read(self._paths(name)[view])
                for name, view in zip(batch.ids, views, strict=True)
            ]
            pictures = torch.from_numpy(np.array(stored)).permute(0, 3, 1, 2)
            return send(pictures.contiguous(), batch.coords.device)
        orbits = {view: ops.Camera.orbit(*self.views[view]) for view in set(views)}
        cameras = [orbits[view] for view in views]
        drawn = ops.render(
            batch.coords, cameras, self.size, relief=self.relief, offsets=batch.bounds
        )
        return (drawn * 255).round().byte()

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
                picture = self._opaque(stored)
        except OSError as error:
            raise PcsslError(
                f"The render {path} cannot be read ({first_line(error)}). Fetch it again."
            ) from error
        square = (self.size, self.size)
        return np.asarray(ImageOps.pad(picture, square, _FILTERS[self.interpolation], "white"))

    def _opaque(self, stored: Image.Image) -> Image.Image:
        white = Image.new("RGBA", stored.size, "white")
        return Image.alpha_composite(white, stored.convert("RGBA")).convert("RGB")
