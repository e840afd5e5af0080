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
from pcssl.runtime import spill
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
        return replace(cloud.select(spill.rows_where(is_kept)), faces=faces)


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
        orient: Make neighbours agree in sign. Without it, which is faster, each only faces up.
    """

    k: int = 16
    orient: bool = True
    adds = MappingProxyType({"normal": 3})

    def __post_init__(self) -> None:
        if self.k < 3:
            raise PcsslError(f"Normals need at least 3 neighbours, not {self.k}.")

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        of_faces, earlier = np.zeros((1, 3)), cloud.fields.get("normal")
        has_earlier = earlier is not None and earlier.shape == cloud.points.shape
        if cloud.is_mesh:
            from trimesh import Trimesh

            mesh = Trimesh(cloud.points - cloud.points[0], cloud.faces, process=False)
            of_faces = mesh.vertex_normals
        normals, has_faces = of_faces, of_faces.any(axis=1, keepdims=True)
        if not has_faces.all():
            estimate = ops.oriented_normals if self.orient else ops.unoriented_normals
            normals = estimate(cloud.points, self.k)
            normals = np.where(has_faces, of_faces, normals) if cloud.is_mesh else normals
        normals = spill.by_chunks(lambda part: part.astype(np.float32), normals)
        for part in spill.chunks(len(cloud)) if has_earlier else ():
            normals[part][dots(normals[part], cloud.fields["normal"][part]) < 0] *= -1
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


@TRANSFORMS.register_module()
@dataclass
class VoxelDownsample(CloudTransform):
    """Keep the most central point of each cube, with `ops.voxel_downsample`.

    Args:
        size: The side of a cube, in the cloud's units.
    """

    size: float

    def __post_init__(self) -> None:
        require_positive(size=self.size)

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        return cloud.select(ops.voxel_downsample(cloud.points, self.size))
