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

from .base import CloudTransform
from .preprocessing import SamplePoints


@TRANSFORMS.register_module()
@dataclass
class RemoveOutliers(CloudTransform):
    """Remove the points that `ops.find_outliers` flags. Vertices of mesh faces are always kept.

    Args:
        ratio: A point is an outlier if its neighbours are this many times as far away as is usual
            nearby. It must be above 1.
    """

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
    """Move noisy points onto their surface with `ops.denoise`.

    Args:
        method: `planes` projects onto local planes; `laplacian` is graph Laplacian regularisation.
        noise: The standard deviation of the noise, in the cloud's units. None estimates it.
    """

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
    """Smooth the coordinates with the graph filter `ops.low_pass`.

    Args:
        cutoff: The cutoff frequency over the graph's mean one, 0.001 to 1. Lower is smoother.
    """

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        return replace(cloud, points=ops.low_pass(cloud.points, self.cutoff))


@TRANSFORMS.register_module()
class HighPass(_Filter):
    """Store the response of `ops.high_pass`, which is large at edges, in the field `high_pass`.

    Args:
        cutoff: The cutoff frequency over the graph's mean one, 0.001 to 1.
    """

    adds = MappingProxyType({"high_pass": 1})

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        response = ops.high_pass(cloud.points, self.cutoff).astype(np.float32)
        return replace(cloud, fields={**cloud.fields, "high_pass": response})


@TRANSFORMS.register_module()
@dataclass
class EstimateNormals(CloudTransform):
    """Estimate normals with `ops.oriented_normals`, and store them in the field `normal`.

    A mesh gets the vertex normals of its faces. If the cloud already has normals, the new ones are
    flipped to agree with them.

    Args:
        k: The number of neighbours to which each point's plane is fitted.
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

            mesh = Trimesh(cloud.points - cloud.points[0], cloud.faces, process=False)
            has_faces = mesh.vertex_normals.any(axis=1, keepdims=True)
            normals = np.where(has_faces, mesh.vertex_normals, normals).astype(np.float32)
        if np.shape(earlier := cloud.fields.get("normal", ())) == normals.shape:
            normals[dots(normals, np.asarray(earlier)) < 0] *= -1
        return replace(cloud, fields={**cloud.fields, "normal": normals})


@TRANSFORMS.register_module()
@dataclass
class Downsample(CloudTransform):
    """Reduce a cloud to a fixed number of points with `ops.downsample`.

    Args:
        count: The number of points to keep. A smaller cloud repeats points to reach it.
        method: `contour` (prefers edges), `farthest`, `voxel` or `uniform`.
    """

    count: int
    method: str = "contour"

    def __post_init__(self) -> None:
        require_positive(count=self.count)
        require_choice("method", self.method, downsampling.METHODS)

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        if len(cloud) <= self.count:
            return SamplePoints(self.count)(cloud, rng)
        return cloud.select(ops.downsample(cloud.points, self.count, self.method, rng))
