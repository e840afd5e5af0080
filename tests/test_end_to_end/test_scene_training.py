"""The scene methods and tasks, from config to checkpoint."""

import numpy as np
import pytest
import torch
from processes import on_ranks
from scenes import NETWORKS, ROOMS, SMALL, room
from support import ROOT, assert_same_run, assert_same_tensors, pairs, read, refusal, weights

from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ProceduralRooms
from pcssl.datasets.loading import collate
from pcssl.datasets.transforms import SceneWindow
from pcssl.engine import TrainLoop
from pcssl.models.tasks.scenes import ORIGIN, View, matches
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, FeatureLevel, PointCloud

pytestmark = pytest.mark.usefixtures("no_report")
METHODS = {
    "point_contrast": {},
    "masked_scene_contrast": {"model.merging": 0.5},
    "depth_contrast": {"model.partner": dict(type="PointNet", widths=(8, 8, 8), t_nets=False)},
}
METHODS["depth_contrast"]["model.partner_points"] = 50
INSTANCES = {"model.type": "PointGroup", "model.least_points": 5}
INSTANCES |= {"evaluation.type": "InstanceProtocol", "evaluation.least_points": 10}
RECIPES = {name: (f"{name}/quickstart", SMALL | own) for name, own in METHODS.items()}
RECIPES |= {
    "semantic": (ROOMS, {"model.backbone": NETWORKS["ptv3"]}),
    "instances": (ROOMS, INSTANCES),
}


def rooms(count=2):
    window = [dict(type="SceneWindow", voxel_size=0.25)]
    return collate(list(ProceduralRooms(train_size=count, num_points=900, preprocessing=window)))


@pytest.mark.parametrize("name", RECIPES)
def test_it_resumes_exactly_and_its_backbone_loads_whole_into_both_tasks(
    name, tmp_path, monkeypatch, log
):
    config, options = RECIPES[name]
    metrics = apis.train(config, work_dir=tmp_path / "whole", cfg_options=options)
    assert metrics.keys() >= (
        {"linear/mIoU", "linear/untrained_mIoU"} if name in METHODS else {"mIoU"}
    )
    final = tmp_path / "whole/final.pth"
    assert apis.test(config, final, work_dir=tmp_path / "test", cfg_options=options) == metrics

    original = TrainLoop.run_iter
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            TrainLoop, "run_iter", lambda s, *step: 1 / (3 - s.iter) and original(s, *step)
        )
        options = options | {"default_hooks.checkpoint.minutes": 0}
        apis.train(config, work_dir=tmp_path / "cut", cfg_options=options)
    apis.train(config, resume=tmp_path / "cut", cfg_options=options)
    assert "resuming after step 3 of 4" in log.text
    assert_same_run(tmp_path / "cut", tmp_path / "whole")

    tasks = {"semantic": {}, "instances": INSTANCES | {"stages.scratch": None}}
    for task, own in tasks.items() if name in METHODS else ():
        log.clear()
        own = own | {"model.frozen": True, "train_cfg.max_epochs": 1, "evaluation.train": None}
        scores = apis.train(ROOMS, work_dir=tmp_path / task, pretrained=final, cfg_options=own)
        assert "loaded 100% of the backbone" in log.text and "mIoU" in scores
        assert ("scratch/mIoU" in scores) == (task == "semantic")
        parts = (
            Checkpoint.load(e).part("backbone") for e in (final, tmp_path / task / "final.pth")
        )
        assert_same_tensors(*parts)


@pytest.mark.parametrize("name", RECIPES)
def test_two_ranks_learn_and_score_as_one_with_accumulation_does(name, tmp_path):
    """Each pass then normalises over the same scenes."""
    config, options = RECIPES[name]
    options = options | {"train_cfg.max_epochs": 1, "dataset.train_size": 4}
    options |= {"optim_wrapper.optimizer.type": "SGD", "default_hooks.statistics": None}
    if name in METHODS:
        del options["default_hooks.statistics"]
    flat = {k: v for k, v in options.items() if not isinstance(v, dict)}
    parts = {k: v for k, v in options.items() if isinstance(v, dict)}
    text = f"_base_ = {str(config if config == ROOMS else ROOT / 'configs' / f'{config}.py')!r}\n"
    model = {key.partition(".")[2]: value | {"_delete_": True} for key, value in parts.items()}
    (path := tmp_path / "config.py").write_text(f"{text}model = {model}")
    on_ranks(2, "train", path, "--work-dir", tmp_path / "two", "--amp", "off", *pairs(flat))
    one = flat | {"train_cfg.micro_batch_size": 2}
    apis.train(path, work_dir=tmp_path / "one", cfg_options=one, amp="off")
    first, second = (weights(tmp_path / each / "final.pth") for each in ("one", "two"))
    learned = [key for key in first if key.endswith(("weight", "bias", "queues", "token"))]
    torch.testing.assert_close(*({key: e[key] for key in learned} for e in (first, second)))
    scores = apis.test(
        path, tmp_path / "two/final.pth", work_dir=tmp_path / "test", cfg_options=flat
    )
    assert scores == read(tmp_path / "two/metrics.json")


def test_matches_are_near_each_other_and_masks_are_disjoint():
    augmentations = [dict(type="RandomBall", low=0.6, high=0.6), dict(type="RandomTurn")]
    task = MODELS.build(
        dict(
            type="MaskedSceneContrast",
            backbone=NETWORKS["spunet"],
            contrast=dict(type="PointInfoNCELoss"),
            augmentations=augmentations,
            mask_size=1,
        )
    )
    generator = BatchGenerator(0, [0, 1])
    batches = [task.view(rooms(), generator) for _ in range(2)]
    # Here, each point is a voxel whose feature is its cloud and its origin.
    places = [
        torch.cat([b.per_point(torch.tensor([[0.0], [99]])), b.channels[ORIGIN]], 1)
        for b in batches
    ]
    views = [View(b, own, torch.arange(len(own))) for b, own in zip(batches, places, strict=True)]
    for first, second, origins in matches(*views, generator, 0.3, 40, 8):
        assert len(first.unique(dim=0)) == len(first) == 40 and first[:, 1:].equal(origins)
        assert 0.1 < (first - second).norm(dim=1).max() <= 0.3
    masks = task.draw_masks(batches, generator)
    cubes = [
        set(map(tuple, (own[mask] / 0.25).floor().tolist()))
        for own, mask in zip(places, masks, strict=True)
    ]
    assert not cubes[0] & cubes[1] and all(0.33 < mask.float().mean() < 0.47 for mask in masks)


def test_depth_contrast_queues_the_keys_and_moves_the_slow_encoder():
    head = dict(type="MLPProjector", hidden_width=8)
    settings = dict(backbone=NETWORKS["spunet"], head=head, negatives=5, momentum=0.75, width=4)
    task, batch = MODELS.build(dict(type="DepthContrast", **settings)).train(), rooms()
    queue, slow = task.queues[0].clone(), task.slow[0][1].out.weight.clone()
    keys = torch.nn.functional.normalize(task.slow[0][1](task.slow[0][0](batch).pooled))
    queries = torch.nn.functional.normalize(task.heads[0](task.backbone(batch).pooled))
    odds = (queries * keys).sum(1).div(0.1).exp(), (queries @ queue.T / 0.1).exp().sum(1)
    loss = task(batch, BatchGenerator(0, [0, 1]))["within_loss"]
    torch.testing.assert_close(loss, -(odds[0] / sum(odds)).log().mean())
    task.heads[0].out.weight.data += 1
    task.after_step()
    torch.testing.assert_close(task.queues[0], torch.cat([keys, queue[:3]]))
    torch.testing.assert_close(task.slow[0][1].out.weight, slow + 0.25)


def test_point_group_finds_objects_across_tiles_from_true_votes():
    scene = ProceduralRooms(num_points=5000).read(0)
    labels, ids = (torch.tensor(scene.fields[key]).long() for key in ("label", "instance"))
    points = torch.tensor(scene.points).float()
    shifts = torch.stack([points[ids == each].mean(dim=0) for each in ids]) - points
    settings = dict(backbone=NETWORKS["spunet"], head=dict(type="PointHead"), least_points=0)
    task = MODELS.build(dict(type="PointGroup", num_classes=11, stuff=[0, 1, 2], **settings)).eval()

    def knowing(batch):
        level = FeatureLevel(batch.coords, batch.channels["answers"], batch.sizes)
        return BackboneOutput(batch.coords, [level], torch.arange(len(batch.coords)))

    task.backbone.forward, task.head.forward = knowing, lambda answers: answers[:, :11]
    task.votes.forward = lambda answers: answers[:, 11:] / task.unit
    scene.fields["answers"] = torch.cat([9 * torch.eye(11)[labels], shifts], dim=1).numpy()
    found = task.label(scene, SceneWindow(0.002, side=500))
    things = (labels > 2).numpy()
    assert (found.classes == labels.numpy()).all() and ((found.instances >= 0) == things).all()
    pairings = set(zip(found.instances[things], ids.numpy()[things], strict=True))
    assert (
        len(pairings)
        == len(found.scores)
        == len(ProceduralRooms(num_points=5000).generated(0).boxes)
        > 3
    )


def test_with_four_turns_a_quarter_turn_changes_no_label():
    points, same = room(0, 900)[0], []
    for turns in (1, 4):
        torch.manual_seed(0)
        settings = dict(backbone=NETWORKS["ptv3"], head=dict(type="PointHead"), turns=turns)
        task = MODELS.build(dict(type="SemanticSegmentation", num_classes=5, **settings)).eval()
        first, second = (
            task.label(PointCloud(each), SceneWindow(0.002, side=4000)).classes
            for each in (points, points[:, [1, 0, 2]] * [-1, 1, 1])
        )
        same.append((first == second).mean())
    assert same[0] < 0.9 and same[1] > 0.99


def test_six_folds_pool_their_counts_and_fractions_train(tmp_path):
    for area in range(1, 7):
        (folder := tmp_path / f"Area_{area}/office_1").mkdir(parents=True)
        points, codes = room(area, 100 * area + 300)
        for name, values in dict(coord=points, color=points * 0, segment=codes % 13).items():
            np.save(folder / f"{name}.npy", values)
    options = {"train_cfg.max_epochs": 1, "train_dataloader.num_workers": 0, "voxel_size": 0.25}
    options |= {"model.backbone.widths": (8, 8)}
    options |= {"model.backbone.depths": (1, 1), "point_fraction": 0.1, "label_fraction": 0.5}
    config, run = "semantic_segmentation/s3dis_six_fold", tmp_path / "run"
    metrics = apis.train(config, data=tmp_path, work_dir=run, cfg_options=options)
    counts = np.sum([read(path)["confusion"] for path in run.glob("*/*/details.json")], axis=0)
    assert counts.sum() == 3900 and "mIoU/std" not in metrics
    assert metrics["accuracy"] == pytest.approx(100 * np.trace(counts) / 3900)


@pytest.mark.parametrize(
    "recipe",
    [
        *(f"point_contrast/scannet{loss}" for loss in ("_hardest", "_contexts")),
        *(f"{name}/scannet" for name in ("depth_contrast", "masked_scene_contrast")),
        *(f"semantic_segmentation/scannet_{kind}" for kind in ("linear", "ptv3")),
        "instance_segmentation/scannet",
    ],
)
def test_a_papers_recipe_takes_a_step_with_a_narrow_network(recipe, tmp_path):
    for row, name in enumerate(["train/scene0000_00", "train/scene0001_00", "val/scene0002_00"]):
        scene = ProceduralRooms(num_points=3000).read(row)
        arrays = dict(coord=scene.points / 4, segment20=scene.fields["label"])
        arrays |= dict(color=np.abs(50 * scene.points), normal=np.sign(scene.points) / 3**0.5)
        (tmp_path / name).mkdir(parents=True)
        for stem, values in (arrays | {"instance": scene.fields["instance"]}).items():
            np.save(tmp_path / name / f"{stem}.npy", values)
    sizes = NETWORKS["ptv3" if "ptv3" in recipe else "spunet"]
    options = {f"model.backbone.{k}": v for k, v in sizes.items() if k.endswith(("width", "ths"))}
    options |= {"train_cfg.max_epochs": 1, "train_dataloader.num_workers": 0}
    if "depth" in recipe:
        options |= {"model.partner_points": 300, "model.partner.num_centers": (32, 16, 8, 4)}
    metrics = apis.train(recipe, data=tmp_path, work_dir=tmp_path / "run", cfg_options=options)
    (history,) = map(read, tmp_path.glob("run/*/history.json"))
    assert metrics and "skipped" not in history and history["loss"][0][1] > 0


@pytest.mark.parametrize("recipe", ["pointsd/_small_unet.py", "crosspoint/_small.py"])
def test_a_method_for_objects_takes_the_sparse_u_net_by_one_line(recipe, tmp_path):
    text = (ROOT / "configs" / recipe).read_text()
    text = text.replace("transformer_small.py", "sparse_unet_objects.py")
    (tmp_path / "method.py").write_text(text.replace("../", "{{$PCSSL_CONFIGS:}}/"))
    bases = ["method.py", "{{$PCSSL_CONFIGS:}}/_base_/datasets/procedural.py"]
    (config := tmp_path / "config.py").write_text(f"_base_ = {bases}")
    options = {"dataset.train_size": 24, "dataset.test_size": 12, "train_cfg.max_epochs": 1}
    metrics = apis.train(config, work_dir=tmp_path / "run", cfg_options=options)
    assert Checkpoint.load(tmp_path / "run/final.pth").model["backbone"]["type"] == "SparseUNet"
    assert "linear/accuracy" in metrics


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"voxel_size": 0.001}, "does not suit train/room_00000, whose points lie"),
        ({"voxel_size": 50}, "Else try --cfg-options voxel_size=0."),
        ({"model.backbone.channels.color": 3}, "room_00000 lacks the 3 columns of 'color'"),
        ({"model.backbone.type": "DGCNN"}, "needs a backbone that offers voxels"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(options, words, tmp_path, capsys):
    assert words in refusal(capsys, "train", ROOMS, "--work-dir", tmp_path / "run", *pairs(options))
    assert not list(tmp_path.glob("run/*"))
