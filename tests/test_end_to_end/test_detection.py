"""The detectors: their losses, and their way from config to boxes."""

import csv
import json
import math
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import shapely
import torch
from boxes import BACKBONES, HEADER, HEADS, NARROW, PAIRS, random_boxes, room, write_folder
from processes import on_ranks
from scenes import ON_MAP
from support import ROOT, assert_same_run, assert_same_tensors, pairs, read, refusal, weights

from pcssl import apis, ops
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.datasets import ProceduralRoomBoxes
from pcssl.datasets.transforms import SceneWindow
from pcssl.engine import TrainLoop
from pcssl.engine.config.loading import load_config
from pcssl.engine.experiment.preflight import check_stage
from pcssl.engine.plan.stages import plan_stages
from pcssl.io.kitti import Labels
from pcssl.models.backbones import build_backbone
from pcssl.models.heads.anchors import Anchors
from pcssl.models.heads.boxes import Candidates, Headings
from pcssl.models.heads.queries import Queries
from pcssl.models.heads.votes import Proposals
from pcssl.models.tasks import Detection
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Boxes, PointBatch, PointCloud

SIZES = [[1.0, 0.7, 0.9]] * 8
TINY = ROOT / "tests/configs/detect.py"


def detector(head, backbone="unet", aligned=False, **settings):
    torch.manual_seed(0)
    given = dict(head=HEADS[head], backbone=BACKBONES[backbone], sizes=SIZES, aligned=aligned)
    return Detection(points=None if backbone in ("unet", "encoder") else 400, **given | settings)


@pytest.mark.parametrize(("head", "backbone"), PAIRS)
def test_it_learns_reaches_every_weight_and_takes_empty_scenes(head, backbone):
    task, scene = detector(head, backbone), room(0, 600)
    empty, generator = replace(scene, boxes=Boxes.of()), lambda: BatchGenerator(0, [0, 1])
    with torch.autocast("cpu", torch.bfloat16):
        losses = task(PointBatch.from_clouds([empty, empty]), generator())
    sum(losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in task.parameters())
    assert {value.dtype for value in losses.values()} == {torch.float32}

    optimizer, history = torch.optim.Adam(task.parameters(), 0.01), []
    for _ in range(8):
        optimizer.zero_grad()
        history.append(sum(task(PointBatch.from_clouds([scene, empty]), generator()).values()))
        history[-1].backward()
        optimizer.step()
    assert history[-1] < history[0]
    lone = PointCloud(np.r_[scene.points, [[900, 0, 0]]])  # which is a tile of its own
    found = task.eval().detect(lone, SceneWindow(0.25), every_class=True)
    assert found.values.isfinite().all() and (found.sizes > 0).all()


def fitted(head, make, shapes, truth, steps=150):
    """What the head decodes from free outputs that minimise its losses."""
    torch.manual_seed(0)
    free = [(0.01 * torch.randn(shape)).requires_grad_() for shape in shapes]
    optimizer = torch.optim.Adam(free, 0.15)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        sum(head.losses(make(*free), truth).values()).backward()
        optimizer.step()
        schedule.step()
    boxes = head.decode(make(*free)).boxes
    boxes = boxes[boxes.scores > 0.5]
    return boxes[head.suppress(boxes)]


@pytest.mark.parametrize("name", HEADS)
def test_the_least_loss_decodes_to_the_truth(name):
    values = [
        [0, 0, 0.5, 1.2, 0.5, 1, 2.9],
        [2, 0.2, 0.3, 0.8, 0.6, 0.7, -1.2],
        [0, 2, 1, 1, 1, 2, 0.5],
    ]
    truth, head = Boxes.of(values, [1, 5, 1]).to("cpu", torch.float32), detector(name).head
    near = torch.cat([truth.centers + 0.1, torch.full((1, 3), 5.0)])
    if name == "votes":
        found = fitted(
            head,
            lambda votes, rest: Proposals(near, votes, near, *rest.split(head.parts, dim=1)),
            [(4, 3), (4, sum(head.parts))],
            truth,
        )
    elif name == "queries":

        def make(classes, box, headings):
            parts = [near + box[0, :, :3], box[0, :, 3:].exp(), head.headings.decode(headings).T]
            return Queries(classes, torch.cat(parts, dim=1)[None], headings, torch.ones(3))

        found = fitted(head, make, [(1, 4, 9), (1, 4, 6), (1, 4, 24)], truth)
    else:
        grid, head.fitting = torch.arange(-1, 3, 0.5), torch.nn.Identity()
        found = fitted(
            head, lambda a, b: Anchors(a, b, grid, grid), [(8, 8, 16), (8, 8, 128)], truth
        )
    best, rows = ops.box_iou(truth.values, found.values).max(dim=1)
    assert len(found) == 3 and best.min() > 0.9 and found.labels[rows].equal(truth.labels)
    assert (found.yaws[rows] - truth.yaws).cos().min() > 0.99


def test_votenets_losses_of_a_worked_case():
    head = detector("votes", aligned=True).head
    truth = Boxes.of([[0, 0, 0, 2, 0.7, 0.9, 0], [0.8, 0, 0, 1, 0.7, 0.9, 0]], [0, 1])
    seeds = torch.tensor([[-0.5, 0, 0], [0.5, 0, 0], [9, 0, 0]])
    votes = torch.tensor([[0.7, 0, 0], [0.7, 0, 0.1], [9, 0, 0]])
    clusters = torch.tensor([[-0.2, 0, 0], [-0.5, 0, 0], [9, 0, 0]])  # near, between and far
    answers = Proposals(
        seeds, votes, clusters, *torch.zeros(3, sum(head.parts)).split(head.parts, 1)
    )
    losses = {k: float(v) for k, v in head.losses(answers, truth.to("cpu", torch.float32)).items()}
    assert losses == pytest.approx(
        {
            "vote_loss": 10 * (0.7 + 0.2) / 2,
            "objectness_loss": 5 * (0.8 + 0.2) * math.log(2) / 2,
            "center_loss": 10 * (0.2**2 + (0.2**2 + 1) / 2),
            "size_loss": 10 * 0.5 / 3,
            **dict.fromkeys(("label_loss", "template_loss"), math.log(8)),
            **dict.fromkeys(("bin_loss", "residual_loss"), 0),
        },
        abs=1e-5,
    )
    outputs = torch.zeros(1, 24).index_fill(1, torch.tensor([3, 15]), 1)
    assert Headings(12).decode(outputs) == pytest.approx(math.radians(105))


def test_anchors_are_assigned_by_the_iou_of_the_nearest_axis_aligned_outlines():
    head, grid = detector("anchors").head, torch.arange(-3, 3, 0.5)
    values = random_boxes(5, 2).float() * torch.tensor([1, 1, 1, 0.3, 0.3, 1, 1])
    values[:, 3:5] += 0.5
    owners = head.assign(grid, grid, Boxes(values, torch.full((5,), 3)))

    def outline(x, y, length, width, yaw):
        a, b = (width, length) if abs(math.tan(yaw)) > 1 else (length, width)
        return shapely.box(x - a / 2, y - b / 2, x + a / 2, y + b / 2)

    anchors = [
        outline(x, y, 1, 0.7, yaw)
        for x, y in product(grid.tolist(), repeat=2)
        for yaw in (0, math.pi / 2)
    ]
    a, b = np.array(anchors)[:, None], [outline(*box[[0, 1, 3, 4, 6]].tolist()) for box in values]
    ious = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    best, own = ious.max(axis=1), owners[..., 6:8].flatten().numpy()
    is_object = (best >= 0.5) | (ious > ious.max(axis=0) - 1e-6).any(axis=1)
    assert ((own >= 0) == is_object).all() and ((own == -2) == (~is_object & (best >= 0.35))).all()
    assert set(own) == {-2, -1, *range(5)} and (owners[..., :6] == -1).all()


def test_attention_radii_hide_far_patches_and_the_papers_networks_have_their_sizes():
    backbone = build_backbone(BACKBONES["transformer"] | dict(class_token=False)).eval()
    centers, tokens = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [9, 0, 0]]]), torch.randn(1, 3, 16)
    first = [
        backbone.encode(tokens + torch.eye(3)[row, :, None] * torch.randn(16), centers)
        .levels[0]
        .features[0]
        for row in (2, 2, 1)
    ]
    assert first[0].equal(first[1]) and not first[0].allclose(first[2])
    convolutions = 4 * 16 + 16 * 16 + 16 * 32 + 2 * 32 * 32 + 32 * 64 + 5 * 64 * 64
    encoder = build_backbone(dict(type="SparseEncoder", voxel_size=1, geometry=("xyz", "one")))
    assert sum(e.numel() for e in encoder.parameters() if e.ndim == 2) == 27 * convolutions


def test_a_backbone_that_wants_y_up_gets_it_and_its_boxes_stay_z_up():
    task, seen = detector("queries", "transformer", up_axis="y").eval(), []
    task.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0].coords))
    task.head.least_points = 0
    found = task.detect(room(0, 600), SceneWindow(0.25))
    assert seen[0][:, 1].min() > -0.1 > seen[0][:, 2].min() and found.centers[:, 2].min() > -0.55


def test_each_object_is_found_once_across_tiles_on_a_map():
    scene, task = room(1, 4000), detector("anchors")
    scene.fields["there"] = scene.points.astype(np.float32)

    def knowing(tile):
        """True boxes where it sees most of an object, and a wrong one where it sees a sliver."""
        boxes = scene.boxes.to("cpu", torch.float32)
        seen, whole = (
            ops.points_in_boxes(e, boxes.values).sum(0)
            for e in (tile.channels["there"], torch.tensor(scene.points).float())
        )
        boxes = boxes.shifted((tile.coords - tile.channels["there"])[0])[seen > 0]
        scores = (seen / whole)[seen > 0]
        boxes = replace(
            boxes.changed(sizes=boxes.sizes.where(scores[:, None] > 0.3, 0.1)),
            scores=1.2 - scores / 2,
        )
        return Candidates(boxes, torch.eye(8)[boxes.labels])

    task._head_outputs, task.head.decode = lambda tile, _: ([tile], None), knowing
    found = task.detect(
        PointCloud(scene.points + ON_MAP, scene.fields), SceneWindow(0.02, side=150)
    )
    ious = ops.box_iou(scene.boxes.shifted(ON_MAP).values, found.values)
    assert len(found) == len(scene.boxes) and ious.amax(dim=1).min() > 0.999


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/detection/[a-z]*.py")), ids=lambda e: e.stem
)
def test_a_recipe_builds_and_says_what_it_is(path, tmp_path):
    config, text = load_config(path, {}), " ".join(path.read_text().replace("#", "").split())
    config |= {"data_root": ".", "voxel_size": 0.1}
    config["train_cfg"]["max_epochs"] = 1
    (stage,) = plan_stages(config, tmp_path)
    check_stage(stage)
    classes = 5 if "once" in path.stem else 3
    with torch.device("meta"):
        MODELS.build(stage.config["model"] | dict(sizes=SIZES[:classes], aligned=False))
    is_small = path.stem.endswith(("_cpu", "folder", "quickstart"))
    assert (
        is_small or ("and no result" if "_fit" in path.stem else "not been trained in full") in text
    )


@pytest.mark.usefixtures("no_report")
def test_a_pointsd_checkpoint_loads_whole_beside_its_control_and_it_resumes(
    tiny_run, tmp_path, monkeypatch, log
):
    backbone = dict(type="PointTransformer", num_patches=24)
    options = {"default_hooks.checkpoint.minutes": 0, "model.backbone": backbone}
    given = dict(pretrained=tiny_run / "final.pth", cfg_options=options)
    metrics = apis.train(TINY, work_dir=tmp_path / "whole", **given)
    assert "PointTransformer, loaded 100% of the backbone" in log.text
    assert {"mAP@0.25", "mAP@0.5", "scratch/mAP@0.25"} <= metrics.keys()
    assert Checkpoint.load(tmp_path / "whole/final.pth").model["backbone"]["num_patches"] == 24

    original = TrainLoop.run_iter
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            TrainLoop, "run_iter", lambda s, *step: 1 / (1 - s.iter) and original(s, *step)
        )
        apis.train(TINY, work_dir=tmp_path / "cut", **given)
    apis.train(TINY, resume=tmp_path / "cut", **given)
    assert_same_run(tmp_path / "cut", tmp_path / "whole")


@pytest.mark.usefixtures("no_report")
def test_a_dry_run_takes_scenes_of_unequal_sizes_on_a_backbone_that_does_not(tmp_path):
    own = dict(type="SceneTransformer", num_patches=8, patch_size=8, widths=(8, 16), depth=1)
    recipe = tmp_path / "recipe.py"
    recipe.write_text(f"_base_ = {str(TINY)!r}\nmodel = dict(backbone={own | {'_delete_': True}})")
    assert apis.train(recipe, dry_run=True)["seconds"] > 0


def test_two_ranks_detect_as_one_with_accumulation_does(tmp_path):
    options = {"optim_wrapper.optimizer.type": "SGD", "default_hooks.statistics": None}
    on_ranks(2, "train", TINY, "--work-dir", tmp_path / "two", "--amp", "off", *pairs(options))
    one = options | {"train_cfg.micro_batch_size": 1}
    apis.train(TINY, work_dir=tmp_path / "one", cfg_options=one, amp="off")
    first, second = (weights(tmp_path / each / "final.pth") for each in ("one", "two"))
    learned = [key for key in first if key.endswith(("weight", "bias"))]
    torch.testing.assert_close(*({key: e[key] for key in learned} for e in (first, second)))
    scores = apis.test(TINY, tmp_path / "two/final.pth", work_dir=tmp_path / "test")
    assert scores == read(tmp_path / "two/metrics.json")


def test_from_a_folder_in_millimetres_on_a_map_to_boxes(tmp_path, capsys, log):
    data = write_folder(tmp_path / "data", ProceduralRoomBoxes(num_points=900), 5, 1000, ON_MAP)
    (data / "4.boxes.csv").write_text(HEADER)
    (data / "3.boxes.csv").write_text((data / "3.boxes.csv").read_text() + "=$a$,0,0,0,1,1,1,0\n")
    found = apis.inspect(data, tmp_path / "look.html")
    assert (found.scenes, found.without_objects, len(found.empty)) == (5, 1, 1)
    assert (
        "3.boxes.csv: =$a$" in str(found)
        and (tmp_path / "look.html").read_text().count("<img") == 2
    )
    (data / "3.boxes.csv").write_text(HEADER)

    backbone = {k: v for k, v in NARROW.items() if "head" not in k} | {"explain": False}
    backbone |= {"model.backbone.widths": (8,) * 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pcssl.engine.experiment.run.report_run", lambda *args: None)
        apis.train(
            "masked_scene_contrast/folder",
            data=data,
            work_dir=tmp_path / "pre",
            cfg_options=backbone,
        )
    options = {"train_cfg.max_epochs": 1, "model.frozen": True, "model.head.least_score": 0.0}
    options |= {"stages.scratch": None, "model.head.widths": (8, 8), "explain": False}
    given = dict(data=data, pretrained=tmp_path / "pre/final.pth", cfg_options=options)
    apis.train("detection/folder", work_dir=tmp_path / "run", **given)
    final = tmp_path / "run/final.pth"
    assert_same_tensors(
        *(Checkpoint.load(e).part("backbone") for e in (final, given["pretrained"]))
    )
    assert (tmp_path / "run/split.csv").read_text() == (tmp_path / "pre/split.csv").read_text()
    assert "True boxes are green" in (tmp_path / "run/report.html").read_text()

    (scan,) = apis.predict(final, data / "0.ply", tmp_path / "found.json").rows
    assert len(scan.boxes) and abs(scan.boxes[:, :3] - ON_MAP).max() < 9000
    assert 300 < np.median(scan.boxes[:, 3:6]) < 3000
    assert (
        main(["predict", str(final), str(data / "0.ply"), "--out", str(tmp_path / "found.csv")])
        == 0
    )
    rows = list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))
    (boxes,) = json.loads((tmp_path / "found.json").read_text()).values()
    assert [float(row["x"]) for row in rows] == [box["x"] for box in boxes]
    assert [box["x"] for box in boxes] == pytest.approx(scan.boxes[:, 0], abs=0.1)

    # The same scan in metres, and with y up.
    np.save(tmp_path / "other.npy", room(0, 900).points[:, [0, 2, 1]] * [1, 1, -1])
    size = Checkpoint.load(final).preprocessing[0]["voxel_size"] / 1000
    (other,) = apis.predict(final, tmp_path / "other.npy", up_axis="y", voxel_size=size).rows
    expected = (scan.boxes[:5] - np.r_[ON_MAP, [0] * 4])[:, [0, 2, 1, 3, 4, 5, 6]]
    np.testing.assert_allclose(
        other.boxes[:5], expected / [1e3, 1e3, -1e3, 1e3, 1e3, 1e3, 1], atol=1e-3
    )

    for out in ("0.boxes.csv", "1.boxes.csv"):
        assert "already exists" in refusal(
            capsys, "predict", final, data / "0.ply", "--out", data / out
        )
    (
        new := write_folder(tmp_path / "new", ProceduralRoomBoxes(num_points=800), 1, 1000)
        / "0.boxes.csv"
    ).write_text(f"{HEADER}\nsofas,0,0,0,900,900,900,0")
    words = refusal(
        capsys,
        "test",
        "detection/folder",
        final,
        "--data",
        new.parent,
        "--work-dir",
        tmp_path / "t",
    )
    assert f"Line 2 of {new} has the class 'sofas'" in words


def test_boxes_of_another_convention_are_refused_before_training(tmp_path, capsys):
    data = write_folder(tmp_path / "data", ProceduralRoomBoxes(num_points=600), 3)
    for path in data.glob("*.csv"):
        path.write_text(f"{HEADER}\nbed,0,0,500,100,100,100,0")
    words = refusal(
        capsys, "train", "detection/folder", "--data", data, "--work-dir", tmp_path / "run"
    )
    assert "boxes hold no point (Line 2 of" in words and "pcssl inspect" in words


@pytest.mark.usefixtures("no_report")
def test_kittis_results_are_written_for_its_frames_and_never_over_its_labels(
    shared, tmp_path, capsys
):
    root = shutil.copytree(shared / "data/layouts/kitti", tmp_path / "kitti")
    options = {"train_cfg.max_epochs": 1, "voxel_size": 0.5, "model.head.least_score": 0.0}
    options |= {"model.backbone.widths": (4, 4, 4), "model.head.widths": (8, 8)}
    options |= {"evaluation.type": "KITTIProtocol"}
    metrics = apis.train(
        "detection/kitti_second_fit", data=root, work_dir=tmp_path / "run", cfg_options=options
    )
    assert {"mAP3D/moderate", "APBEV/Pedestrian/easy", "mAP@0.5"} <= metrics.keys()
    given = (
        "predict",
        tmp_path / "run/final.pth",
        root / "training/velodyne/000002.bin",
        "--format",
        "kitti",
    )
    assert main([*map(str, given), "--out", str(tmp_path / "results")]) == 0
    results = Labels.read(tmp_path / "results/000002.txt")
    assert results.types and (results.in_camera[:, 5] > 0).all() and results.in_image.max() < 1242
    for folder in ("label_2", "calib"):
        assert "already exists" in refusal(capsys, *given, "--out", root / "training" / folder)
    assert (
        main([*map(str, given), "--out", str(tmp_path / "none"), "--calibration", str(tmp_path)])
        == 1
    )
    assert "000002.txt does not exist. Pass --calibration" in capsys.readouterr().err
