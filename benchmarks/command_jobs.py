"""The rows of commands.py. pcssl and a peer each read a file, work on it and write it."""

import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pandas as pd
import torch
from mosaic import write_mosaic
from sample_clouds import rooms
from sparse_unet import CHANNELS, VOXEL_SIZE, PeerUNet

import pcssl
from pcssl import apis, io, ops
from pcssl.datasets.transforms import GroundWindow
from pcssl.models.backbones import SparseUNet
from pcssl.ops.terrain.features import neighborhood_features
from pcssl.runtime.cache import empty_cache

Work = Callable[[], object]
OBJECTS, VOXEL, SMALL = 1000, 0.5, 10_000


@dataclass(frozen=True)
class Job:
    """
    Args:
        goal: For our time, as a share of the fastest peer's.
    """

    title: str
    ours: Work
    peers: Mapping[str, Work] = field(default_factory=dict)
    goal: float | None = None
    all_cores: bool = False


def installed(**peers: Work) -> dict[str, Work]:
    return {
        name: work
        for name, work in peers.items()
        if find_spec(name.lower()) or shutil.which(name.lower())
    }


def python(*arguments: object, status: int = 0) -> None:
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
    assert result.returncode == status, result.stderr.decode()


class Workbench:
    def __init__(self, data: Path, folder: Path, scenes: Path, objects: Path, points: int) -> None:
        self.data, self.folder, self.scenes, self.objects = data, folder, scenes, objects
        self.yardstick = runpy.run_path(str(data / "real_scans.py"))
        self.yardstick["unpack"](folder)
        self.files = sorted((folder / "objects/test").iterdir())[:OBJECTS]
        self.laz, self.ply = folder / "scan.laz", folder / "scan.ply"
        write_mosaic(sorted((folder / "aerial/test").iterdir()), points, self.laz)
        self.points = io.read(self.laz).points
        io.write(self.ply, self.points)
        io.write(folder / "small.ply", self.points[:SMALL])

    def jobs(self) -> Iterator[Job]:
        for group in (self.reading, self.processing, self.starting, self.models, self.others):
            yield from group()

    def reading(self) -> Iterator[Job]:
        np.savetxt(text := self.folder / "scan.xyz", self.points, "%.3f")
        peers = installed(
            pandas=partial(pd.read_csv, text, sep=" ", header=None),
            Polars=lambda: import_module("polars").read_csv(text, separator=" ", has_header=False),
        )
        yield Job("`io.read`, text", partial(io.read, text), peers, 1)
        yield Job(
            "`io.read`, LAZ",
            partial(io.read, self.laz),
            {"laspy": lambda: laspy.read(self.laz).xyz},
        )

    def open3d(self, step: Callable[[Any], Any], source: Path | None = None) -> dict[str, Work]:
        def run() -> None:
            files = import_module("open3d").io
            cloud = files.read_point_cloud(str(source or self.ply))
            files.write_point_cloud(str(self.folder / "theirs.ply"), step(cloud) or cloud)

        return installed(Open3D=run)

    def pdal(self, *arguments: str) -> dict[str, Work]:
        command = ["pdal", "translate", self.laz, self.folder / "theirs.laz", *arguments]
        return installed(PDAL=partial(subprocess.run, command, check=True, capture_output=True))

    def processing(self) -> Iterator[Job]:
        def process(source: Path = self.ply, **steps: Any) -> Work:
            out = self.folder / f"ours{source.suffix}"
            return partial(apis.process, source, out, overwrite=True, **steps)

        def outliers(cloud: Any) -> Any:
            return cloud.remove_statistical_outlier(16, 3.0)[0]

        def normals(cloud: Any) -> None:
            cloud.estimate_normals(import_module("open3d").geometry.KDTreeSearchParamKNN(16))

        small, count = self.folder / "small.ply", len(ops.voxel_downsample(self.points, VOXEL))
        voxels = self.open3d(lambda cloud: cloud.voxel_down_sample(VOXEL))
        title = "`process --remove-outliers`"
        yield Job(title, process(remove_outliers=True), self.open3d(outliers), 0.5)
        yield Job(
            f"{title}, {SMALL:,} points",
            process(small, remove_outliers=True),
            self.open3d(outliers, small),
            0.5,
        )
        yield Job(
            f"{title}, LAZ",
            process(self.laz, remove_outliers=True),
            self.pdal("outlier", "--filters.outlier.mean_k=16"),
            0.5,
        )
        yield Job("`process --voxel-size`", process(voxel_size=VOXEL), voxels, 1)
        yield Job(
            "`process --downsample N --sampling voxel`",
            process(downsample=count, sampling="voxel"),
            voxels,
            3,
        )
        yield Job(
            "`process --normals --no-orient`",
            process(normals=True, orient=False),
            self.open3d(normals),
            0.5,
        )
        yield Job(
            "`process --normals`, against unoriented",
            process(normals=True),
            self.open3d(normals),
            1.5,
        )
        farthest = self.open3d(lambda cloud: cloud.farthest_point_down_sample(1000))
        yield Job(
            "`process --downsample 1000 --sampling farthest`",
            process(downsample=1000, sampling="farthest"),
            farthest,
            0.5,
        )
        yield Job("`process --downsample 10000`", process(downsample=10_000))
        yield Job("`process --denoise --noise 0.05`", process(denoise=True, noise=0.05))
        yield Job("`process --low-pass`", process(low_pass=True))
        yield from self.in_memory(count, outliers, normals)

    def in_memory(self, count: int, *steps: Callable[[Any], Any]) -> Iterator[Job]:
        @cache
        def cloud() -> Any:
            library = import_module("open3d")
            return library.geometry.PointCloud(library.utility.Vector3dVector(self.points))

        def peer(step: Callable[[Any], Any]) -> dict[str, Work]:
            return installed(Open3D=lambda: step(cloud()))

        outliers, normals = map(peer, steps)
        voxels, points = peer(lambda cloud: cloud.voxel_down_sample(VOXEL)), self.points
        yield Job("`ops.find_outliers`", partial(ops.find_outliers, points), outliers, 0.5)
        yield Job("`ops.voxel_downsample`", partial(ops.voxel_downsample, points, VOXEL), voxels, 1)
        yield Job(
            "`ops.downsample`, voxel", partial(ops.downsample, points, count, "voxel"), voxels, 3
        )
        yield Job("`ops.unoriented_normals`", partial(ops.unoriented_normals, points), normals, 0.5)
        yield Job("`ops.oriented_normals`", partial(ops.oriented_normals, points), normals, 1.5)

    def starting(self) -> Iterator[Job]:
        pcssl, peer = (
            partial(python, "-m", "pcssl"),
            {"`import torch`": partial(python, "-c", "import torch")},
        )
        runs = self.scenes.parent, self.objects.parent
        yield Job("`pcssl list`", partial(pcssl, "list"), peer, 0.5)
        yield Job("`pcssl compare`", partial(pcssl, "compare", *runs), peer, 0.5)
        wrong = "train", "pointsd/quickstart", "--cfg-options", "epochs=3"
        yield Job("`pcssl train`, a config error", partial(pcssl, *wrong, status=1), peer, 0.5)
        one = "predict", self.objects, self.files[0], "--out", self.folder / "one.csv"
        yield Job("`pcssl predict`, one object", partial(pcssl, *one), peer, 2)

    def forest(self) -> Work:
        """The yardstick's forest, as it labels a scan."""
        features = partial(self.yardstick["point_features"], voxel=0.4)

        @cache
        def fitted() -> Any:
            names = self.yardstick["forest"].__globals__
            names["RandomForestClassifier"] = kind = cache(names["RandomForestClassifier"])
            self.yardstick["forest"](self.folder / "aerial/dense")
            return kind(100, class_weight="balanced", random_state=0)  # the one that it has fitted

        return lambda: fitted().predict(features(laspy.read(self.laz)))

    def models(self) -> Iterator[Job]:
        out, forest = self.folder / "out", {"The forest": self.forest()}
        label = partial(apis.predict, self.scenes, self.laz, out / "labelled.laz")
        yield Job("`predict`, LAZ", label, forest, 1 / 3)
        yield Job("`predict`, LAZ, all cores", label, forest, 1 / 3, all_cores=True)
        for title, work in (
            ("predict", partial(apis.predict, self.objects, self.files, out / "labels.csv")),
            ("embed", partial(apis.embed, "objects-small", self.files, out / "vectors.npz")),
        ):
            yield Job(f"`{title}`, {OBJECTS:,} objects", partial(work, skip_bad=True))
            yield Job(
                f"`{title}`, {OBJECTS:,} objects, all cores",
                partial(work, skip_bad=True),
                all_cores=True,
            )
        yield from self.exported()
        yield self.sparse_unet()

    def exported(self) -> Iterator[Job]:
        encoder = pcssl.load_encoder("objects-small")
        clouds = [encoder.pipeline.load(path).points for path in self.files[:256]]
        batches = np.array(clouds, np.float32).reshape(-1, 16, *clouds[0].shape)

        @cache
        def session() -> Any:
            import onnxruntime

            apis.export("objects-small", path := self.folder / "encoder.onnx")
            (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
            return onnxruntime.InferenceSession(path, options)

        yield Job("`Encoder.embed`, 256 arrays", partial(encoder.embed, clouds))
        yield Job(
            "The same in ONNX, preprocessed",
            lambda: [session().run(None, {"points": b}) for b in batches],
        )

    def sparse_unet(self) -> Job:
        points, offsets = rooms(self.data / "data", 1)
        grid = ops.voxelize(points, VOXEL_SIZE, offsets)[0]
        ours = SparseUNet(voxel_size=VOXEL_SIZE, geometry=(), channels={"color": CHANNELS}).eval()
        features = torch.randn(len(grid), CHANNELS)

        @torch.no_grad()
        def forward(network: Callable[..., Any]) -> Any:
            return network(features, ops.Grid(grid.cells, grid.sizes))

        @cache
        def twin() -> PeerUNet:
            peer = PeerUNet(import_module("spconv.pytorch"), ours).eval()
            for module in peer.modules():  # its CPU build refuses its own path for inference
                module.training = type(module).__module__.startswith("spconv")
            torch.testing.assert_close(
                forward(peer), forward(ours.encode)[0][1], atol=1e-4, rtol=1e-3
            )
            return peer

        title = f"A sparse U-Net's forward pass, {len(grid):,} voxels"
        return Job(
            title, partial(forward, ours.encode), installed(spconv=lambda: forward(twin())), 0.5
        )

    def others(self) -> Iterator[Job]:
        def geometric_features() -> None:
            pgeof, points = import_module("pgeof"), np.float32(centered)
            rows = pgeof.knn_search(points, points, 16)[0]
            pgeof.compute_features(
                points, rows.ravel(), np.arange(0, rows.size + 1, 16, dtype=np.uint32)
            )

        def inspect() -> None:
            with empty_cache():
                apis.inspect(self.laz)

        centered, scan = self.points - self.points.mean(axis=0), io.read(self.laz)
        features = partial(neighborhood_features, centered, 16)
        yield Job(
            "Shape features of 16 neighbours", features, installed(pgeof=geometric_features), 0.5
        )
        ground = partial(GroundWindow(0.35, features=False).prepared, scan)
        yield Job("Heights above the ground, from memory", ground)
        stats = partial(
            subprocess.run, ["pdal", "info", "--stats", self.laz], check=True, capture_output=True
        )
        yield Job("`inspect`, LAZ, from an empty cache", inspect, installed(PDAL=stats))
        vectors, query = self.folder / "search.npz", self.files[0]
        index = cache(partial(apis.embed, "objects-small", self.files, vectors, skip_bad=True))
        yield Job(
            f"`search` among {OBJECTS:,}",
            lambda: (index(), apis.search(vectors, query, "objects-small")),
        )
