"""KITTI's calibrations, labels and results, which describe boxes in its camera's frame."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.errors import PcsslError, suggest
from pcssl.structures import Boxes

from .boxes import check_box
from .faults import reading

TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_MATRICES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_USUAL_IMAGE = (1242, 375)
_USUAL_RANGE = (0, -40, -3), (70.4, 40, 1)
_NEAREST = 0.1  # to the camera, in metres
_FIELDS = 15


class Labels(NamedTuple):
    """A frame's objects. `DontCare` marks none."""

    lines: list[int]
    types: list[str]
    truncation: np.ndarray
    occlusion: np.ndarray
    in_image: np.ndarray  # [K, 4]: left, top, right, bottom
    in_camera: np.ndarray  # [K, 7]: height, width, length, the bottom's centre, the turn about y

    @classmethod
    def read(cls, path: Path) -> "Labels":
        """Read a label file, or a result file, whose scores are ignored."""
        lines, types, rows = [], [], []
        for number, (kind, *cells) in _lines(path):
            where = f"Line {number} of {path}"
            if len(cells) + 1 not in (_FIELDS, _FIELDS + 1):
                raise PcsslError(f"{where} has {len(cells) + 1} fields, not {_FIELDS}. Mend it.")
            if kind == "DontCare":
                continue
            if kind not in TYPES:
                raise PcsslError(f"{where} has the unknown class {kind!r}. {suggest(kind, TYPES)}")
            row = _numbers(cells[: _FIELDS - 1], where)
            check_box([*row[10:13], *row[7:10]], where)
            lines.append(number)
            types.append(kind)
            rows.append(row)
        table = np.reshape(rows, (-1, _FIELDS - 1))
        return cls(lines, types, table[:, 0], table[:, 1], table[:, 3:7], table[:, 7:])


class Calibration(NamedTuple):
    projection: np.ndarray  # [3, 4], from the camera's frame to pixels
    to_camera: np.ndarray  # [4, 4], from the LiDAR's
    image: tuple[int, int]  # width and height

    @classmethod
    def read(cls, path: Path) -> "Calibration":
        """The image's size is that in `image_2` beside its folder, or else the usual one."""
        matrices = {}
        for number, (key, *cells) in _lines(path):
            if shape := _MATRICES.get(name := key.removesuffix(":")):
                values = _numbers(cells, where := f"Line {number} of {path}")
                if len(values) != np.prod(shape) or name in matrices:
                    raise PcsslError(
                        f"{where} should be the one {name}, with {np.prod(shape)} numbers. Fetch "
                        "the file again."
                    )
                matrices[name] = np.eye(4)
                matrices[name][: shape[0], : shape[1]] = values.reshape(shape)
                if np.linalg.matrix_rank(matrices[name]) < len(matrices[name]):
                    raise PcsslError(f"{where} has a {name} without an inverse. Mend it.")
        if missing := [name for name in _MATRICES if name not in matrices]:
            raise PcsslError(f"{path} has no line {missing[0]}. Fetch it again.")
        to_camera, size = matrices["R0_rect"] @ matrices["Tr_velo_to_cam"], _USUAL_IMAGE
        if (picture := path.absolute().parent.with_name("image_2") / f"{path.stem}.png").exists():
            from PIL import Image

            with reading(picture, "an image"), Image.open(picture) as image:
                size = image.size
        return cls(matrices["P2"][:3], to_camera, size)

    def labelled_part(self, points: np.ndarray) -> np.ndarray:
        """The rows that the camera sees, within the range that detectors usually take."""
        seen = _mapped(points, self.to_camera[:3])
        pixels, (low, high) = self._pixels(seen), _USUAL_RANGE
        in_view = (seen[:, 2] > _NEAREST) & ((pixels >= 0) & (pixels < self.image)).all(axis=1)
        return np.flatnonzero(in_view & ((points >= low) & (points <= high)).all(axis=1))

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        projected = _mapped(points, self.projection)
        return projected[..., :2] / projected[..., 2:].clip(min=_NEAREST)

    def to_lidar(self, in_camera: np.ndarray) -> np.ndarray:
        """Rows of `Labels.in_camera` to rows of `Boxes.values`."""
        centers = _mapped(in_camera[:, 3:6], np.linalg.inv(self.to_camera)[:3])
        centers[:, 2] += in_camera[:, 0] / 2
        return np.c_[centers, in_camera[:, 2::-1], _wrapped(-in_camera[:, 6] - np.pi / 2)]

    def from_lidar(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `to_lidar`, and the 2D boxes, which have no area outside the image."""
        bottoms = _mapped(values[:, :3] - values[:, 5:6] * (0, 0, 0.5), self.to_camera[:3])
        in_camera = np.c_[values[:, 5:2:-1], bottoms, _wrapped(-values[:, 6] - np.pi / 2)]
        corners = upright(in_camera).corners().numpy()[..., [0, 2, 1]] * (1, -1, 1)
        pixels = self._pixels(corners).clip(0, np.subtract(self.image, 1))
        in_image = np.c_[pixels.min(axis=1), pixels.max(axis=1)]
        return in_camera, in_image * (bottoms[:, 2:] > 0)

    def results(self, types: Sequence[str], values: np.ndarray, scores: np.ndarray) -> str:
        """The file that KITTI's server takes, of the boxes that lie in the image."""
        in_camera, in_image = self.from_lidar(values)
        alphas = _wrapped(in_camera[:, 6] - np.arctan2(in_camera[:, 3], in_camera[:, 5]))
        rows = np.c_[alphas, in_image, in_camera, scores]
        return "".join(
            f"{'_'.join(types[row].split())} -1 -1 {' '.join(f'{v:.4f}' for v in rows[row])}\n"
            for row in np.flatnonzero(has_area(in_image)).tolist()
        )


def has_area(in_image: np.ndarray) -> np.ndarray:
    return (in_image[:, 2] > in_image[:, 0]) & (in_image[:, 3] > in_image[:, 1])


def upright(in_camera: np.ndarray) -> Boxes:
    """Camera boxes as z-up `Boxes`, on the axes (x, z, -y), which preserves their overlaps."""
    height, width, length, x, y, z, rotation_y = in_camera.T
    values = np.stack([x, z, height / 2 - y, length, width, height, -rotation_y], axis=1)
    return Boxes.of(values, np.zeros(len(values)))


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with reading(path, "UTF-8 text", "Save it as UTF-8."):
        lines = path.read_text("utf-8-sig").splitlines()
    return ((number, line.split()) for number, line in enumerate(lines, 1) if line.strip())


def _numbers(cells: Sequence[str], where: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite([float(cell) for cell in cells])
    except ValueError as error:
        raise PcsslError(f"{where} has a field that is no finite number. Mend it.") from error


def _mapped(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :3].T + matrix[:, 3]


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi
