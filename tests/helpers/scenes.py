"""Small scene recipes, and scans as files."""

import laspy
import numpy as np
from support import TINY

from pcssl import io
from pcssl.datasets import ProceduralRooms
from pcssl.structures import PointCloud

ROOMS = TINY.with_stem("rooms")
NETWORKS = {
    "sr_unet": dict(variant="sr_unet", stem_width=4, widths=(8, 8, 8, 8), depths=(1, 1, 1, 0)),
    "spunet": dict(variant="spunet", stem_width=4, widths=(8, 6), depths=(1, 1)),
    "ptv3": dict(
        type="PointTransformerV3",
        widths=(8, 16),
        depths=(2, 1),
        decoder_widths=(8,),
        decoder_depths=(1,),
        head_width=4,
        chunk_size=64,
    ),
}
NETWORKS = {name: dict(type="SparseUNet", voxel_size=0.25) | own for name, own in NETWORKS.items()}
SMALL = {"model.backbone": NETWORKS["sr_unet"], "voxel_size": 0.25, "train_cfg.max_epochs": 2}
SMALL |= {"dataset.train_size": 8, "dataset.test_size": 3, "dataset.num_points": 900}
SMALL |= {"train_dataloader.batch_size": 4}
FOLDER = {"model.backbone.stem_width": 4, "model.backbone.widths": (8,) * 6}
FOLDER |= {"model.backbone.depths": (1, 1, 1, 1, 1, 0), "train_cfg.max_epochs": 1, "explain": False}
ON_MAP = np.array([512_345.0, 5_412_345.0, 250.0])
CODES = np.array([2, 6, 1, 20, 21, 22, 23, 24, 25, 26, 27])  # for the rooms' classes


def room(row, points=1500):
    """Its points and codes."""
    cloud = ProceduralRooms(num_points=points).read(row)
    return cloud.points, CODES[cloud.fields["label"]]


def write_las(path, points, codes, point_format=3, version="1.2"):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = [0.001] * 3, ON_MAP.round(-2)
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["UTM 32N"]'))
    header.add_extra_dim(laspy.ExtraBytesParams("echo", "f4"))
    data, rng = laspy.LasData(header), np.random.default_rng(0)
    data.x, data.y, data.z = (points + ON_MAP).T
    data.classification, data.echo = codes, rng.random(len(points))
    data.intensity, data.key_point = (rng.integers(0, top, len(points)) for top in (60_000, 2))
    data.gps_time, data.red = rng.random(len(points)), rng.integers(0, 2**16, len(points))
    if version == "1.4":
        data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 7, "notes", b"kept")])
    path.parent.mkdir(parents=True, exist_ok=True)
    data.write(path)
    return path


def write_scans(folder, count=4):
    """As LAS, LAZ, PLY and text, in turn."""
    for row in range(count):
        path, (points, codes) = folder / f"{row}.{['las', 'laz', 'ply', 'csv'][row % 4]}", room(row)
        if row % 4 < 2:
            write_las(path, points, codes)
        else:
            io.write(path, PointCloud(points, {"class": codes}))
    return folder
