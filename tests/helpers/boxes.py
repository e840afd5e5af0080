"""Small detectors, and data with boxes as files."""

import json

import numpy as np
import torch
from scenes import NETWORKS
from support import SMALL_BACKBONES

from pcssl import io, ops
from pcssl.datasets import ProceduralRoomBoxes, ProceduralSweeps
from pcssl.datasets.transforms.boxes import counts_in
from pcssl.structures import PointCloud

HEADS = {
    "votes": dict(type="VoteHead", width=16, cluster_width=16, num_seeds=64, num_proposals=16),
    "queries": dict(type="QueryHead", width=16, depth=2, num_heads=2, num_queries=12),
    "anchors": dict(
        type="AnchorHead", stride=2, column_width=8, widths=(8, 8), depths=(1, 1), out_width=4
    ),
}
OWN = dict(type="SceneTransformer", num_patches=32, patch_size=8, radius=0.5, widths=(8, 16))
BACKBONES = {
    "unet": NETWORKS["sr_unet"],
    "encoder": dict(type="SparseEncoder", voxel_size=0.25, widths=(4, 8), depths=(1, 2), tall=2.0),
    "pointnet2": SMALL_BACKBONES["pointnet2"] | dict(height=True, scaled=True),
    "own": OWN,
    "masked": OWN | dict(attention_radii=(1.0, 2.0, 3.0), halving=True),
    "transformer": SMALL_BACKBONES["transformer"] | dict(num_patches=32, attention_radii=(2.0,)),
}
PAIRS = [("votes", name) for name in ("unet", "pointnet2")]
PAIRS += [("queries", name) for name in ("own", "masked", "transformer", "unet")]
PAIRS += [("anchors", name) for name in ("unet", "encoder")]
HEADER = "label,x,y,z,length,width,height,yaw"
NARROW = {"model.backbone.stem_width": 4, "model.backbone.widths": (8,) * 6}
NARROW |= {"train_cfg.max_epochs": 1, "model.head.widths": (8, 8)}


def random_boxes(count, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    parts = rng.normal(0, spread, (count, 3)), rng.uniform(0.3, 3, (count, 3))
    return torch.tensor(np.c_[*parts, rng.uniform(-7, 7, count)])


def room(row=0, points=1500):
    return ProceduralRoomBoxes(num_points=points).read(row)


def counts(cloud):
    return counts_in(cloud.boxes, torch.from_numpy(cloud.points))


def inside(batch, margin=1e-4):
    clouds = zip(batch.coords.split(batch.sizes), batch.boxes, strict=True)
    return [ops.points_in_boxes(points, boxes.values, margin) for points, boxes in clouds]


def write_boxes(path, boxes, classes):
    rows = zip(boxes.labels.tolist(), boxes.values.tolist(), strict=True)
    lines = [",".join([classes[label], *map(repr, values)]) for label, values in rows]
    path.write_text("\n".join([HEADER, *lines, ""]))


def write_folder(folder, dataset, count, scale=1.0, origin=(0, 0, 0)):
    for row in range(count):
        scene = dataset.read(row)
        io.write(folder / f"{row}.ply", PointCloud(scene.points * scale + origin))
        boxes = scene.boxes.changed(scene.boxes.centers * scale, scene.boxes.sizes * scale)
        write_boxes(folder / f"{row}.boxes.csv", boxes.shifted(np.array(origin)), dataset.classes)
    return folder


def write_once(root, frames=2, **sensor):
    """Sequences 1 and 2 are `train`, 3 is `val` and 4 is `raw_small`. Each starts unlabelled."""
    sweeps, lists = ProceduralSweeps(**sensor), {"train": "12", "val": "3", "raw_small": "4"}
    (root / "ImageSets").mkdir(parents=True)
    for name, numbers in lists.items():
        (root / f"ImageSets/{name}.txt").write_text("".join(f"00000{n}\n" for n in numbers))
    for number in range(1, 5):
        (folder := root / f"data/00000{number}/lidar_roof").mkdir(parents=True)
        described = []
        for frame in range(frames + 1):
            sweep = sweeps.read(10 * number + frame)
            table = np.c_[sweep.points, sweep.fields["intensity"]].astype("<f4")
            table.tofile(folder / f"16161008{frame:02d}.bin")
            described.append({"frame_id": f"16161008{frame:02d}", "pose": [0] * 7})
            if frame and number < 4:
                names = [sweeps.classes[label] for label in sweep.boxes.labels]
                described[-1]["annos"] = {"names": names, "boxes_3d": sweep.boxes.values.tolist()}
        folder.with_name(f"00000{number}.json").write_text(json.dumps({"frames": described}))
    return root
