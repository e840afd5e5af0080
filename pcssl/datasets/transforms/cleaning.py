"""The steps of `pcssl process`. Each keeps a cloud's fields and its coordinate system."""

from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from pcssl import ops
from pcssl.errors import PcsslError, require_choice, require_positive
from pcssl.ops.filtering import denoising, downsampling
from pcssl.ops.filtering.outliers import check_ratio
from pcssl.ops.filtering.planes import dots
from pcssl.ops.filtering.surfaces import check_cutoff
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud
from pcssl.structures.point_cloud import faces_among

from .preprocessing import CloudTransform, SamplePoints


@TRANSFORMS.register_module()
@dataclass
class RemoveOutliers(CloudTransform):
    """Drop the points of `ops.find_outliers`, but no corner of a face: those may lie far apart."""

    ratio: float = 3.0

    def __post_init__(self) -> None:
        check_ratio(self.ratio)

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        is_kept = ~ops.find_outliers(cloud.points, self.ratio)
        faces = cloud.faces
        if faces is not None:
            is_kept[faces] = True
            faces = faces_among(faces, is_kept)
        return replace(cloud.select(np.flatnonzero(is_kept)), faces=faces)


@TRANSFORMS.register_module()
@dataclass
class Denoise(CloudTransform):
    """Move the points by `ops.denoise`."""

    method: str = "planes"
    noise: float | None = None

    def __post_init__(self) -> None:
        denoising.check_settings(self.method, self.noise)

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        return replace(cloud, points=ops.denoise(cloud.points, self.method, self.noise))


@dataclass
class _Filter(CloudTransform):
    cutoff: float = 0.1

    def __post_init__(self) -> None:
        check_cutoff(self.cutoff)


@TRANSFORMS.register_module()
class LowPass(_Filter):
    """Move the points by `ops.low_pass`."""

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        return replace(cloud, points=ops.low_pass(cloud.points, self.cutoff))


@TRANSFORMS.register_module()
class HighPass(_Filter):
    """Store `ops.high_pass` in the field `high_pass`."""

    adds = MappingProxyType({"high_pass": 1})

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        response = ops.high_pass(cloud.points, self.cutoff).astype(np.float32)
        return replace(cloud, fields={**cloud.fields, "high_pass": response})


@TRANSFORMS.register_module()
@dataclass
class EstimateNormals(CloudTransform):
    """Store `ops.oriented_normals` in the field `normal`, or in a mesh those of its faces.

    Earlier normals decide the signs.
    """

    k: int = 16
    adds = MappingProxyType({"normal": 3})

    def __post_init__(self) -> None:
        if self.k < 3:
            raise PcsslError(f"Normals need at least 3 neighbours, not {self.k}.")

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        normals = ops.oriented_normals(cloud.points, self.k).astype(np.float32)
        if cloud.is_mesh:
            from trimesh import Trimesh

            own = Trimesh(cloud.points - cloud.points[0], cloud.faces, process=False).vertex_normals
            normals = np.where(own.any(axis=1, keepdims=True), own, normals).astype(np.float32)
        if np.shape(earlier := cloud.fields.get("normal", ())) == normals.shape:
            normals[dots(normals, np.asarray(earlier)) < 0] *= -1
        return replace(cloud, fields={**cloud.fields, "normal": normals})


@TRANSFORMS.register_module()
@dataclass
class Downsample(CloudTransform):
    """Keep the `count` points of `ops.downsample`. A smaller cloud repeats some, to fit a batch."""

    count: int
    method: str = "contour"

    def __post_init__(self) -> None:
        require_positive(count=self.count)
        require_choice("method", self.method, downsampling.METHODS)

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        if len(cloud) <= self.count:
            return SamplePoints(self.count)(cloud, rng)
        return cloud.select(ops.downsample(cloud.points, self.count, self.method, rng))
