"""From airborne tiles with a few clicked points to labelled tiles."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from interruptions import train_in_pieces
from mmengine import Config
from processes import on_ranks
from scenes import FOLDER
from support import assert_same_tensors, pairs, read, weights
from terrain import GROUND, HOUSE, tile, write_tile

from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import build_dataset
from pcssl.datasets.scenes.examples import draw_examples
from pcssl.datasets.transforms import GroundWindow, RandomFirstReturns, RandomLift
from pcssl.errors import PcsslError
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch, PointCloud

pytestmark = pytest.mark.usefixtures("no_report")
SEGMENT, PRETRAIN = "semantic_segmentation/folder", "masked_scene_contrast/folder"
QUICK = FOLDER | {"by_device.cpu.points": 1000}
WINDOW = [dict(type="GroundWindow", voxel_size=1.0, side=32, most_points=200)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for seed in range(2):
        write_tile(folder / f"tiles/train/{seed}.laz", seed, clicks=15)
    write_tile(folder / "tiles/test/2.laz", 2)
    return folder


@pytest.fixture(scope="module")
def model(site):
    apis.train(PRETRAIN, data=site / "tiles", work_dir=site / "pre", cfg_options=QUICK)
    options = {"by_device.cpu.points": 1000, "train_cfg.max_epochs": 25, "explain": False}
    apis.train(
        SEGMENT,
        data=site / "tiles",
        work_dir=site / "run",
        pretrained=site / "pre/final.pth",
        cfg_options=options | {"stages.scratch": None},
    )
    return site / "run/final.pth"


def labels_of(model, path):
    return apis.predict(model, path).rows[0].labels


def test_clicks_teach_the_forest_and_through_it_the_network(model):
    scores, stored = read(model.with_name("metrics.json")), Checkpoint.load(model)
    assert min(scores["mIoU"], scores["forest/mIoU"]) > 85 and scores["network/mIoU"] > 60
    assert stored.state_dict["has_few_labels"] and stored.model["forest_weight"] == 0.3
    # The returns never vary.
    assert list(stored.channels) == ["ground_heights", "local_surface", "intensity"]


def test_moving_points_by_a_millimetre_hardly_changes_the_embedding(model, site):
    cloud = io.read(min((site / "tiles/test").iterdir()))
    roundings = np.random.default_rng(0).uniform(-1e-3, 1e-3, (9, *cloud.points.shape))
    first, *moved = apis.load_encoder(model).embed(
        [cloud, *(replace(cloud, points=cloud.points + rounding) for rounding in roundings)]
    )
    changes = (torch.stack(moved) - first).norm(dim=1) / first.norm()
    assert changes.median() < 0.01 and changes.max() < 0.02


def test_neither_the_scale_of_intensity_nor_a_slope_matters(model, site, tmp_path):
    cloud = io.read(site / "tiles/test/2.laz")
    before = labels_of(model, site / "tiles/test/2.laz")
    io.write(tmp_path / "bright.laz", cloud.with_fields(intensity=cloud.fields["intensity"] * 16))
    assert (labels_of(model, tmp_path / "bright.laz") == before).all()
    sloped = cloud.points + np.outer(cloud.points[:, 0], (0, 0, 0.2))
    io.write(tmp_path / "sloped.laz", replace(cloud, points=sloped))
    assert (labels_of(model, tmp_path / "sloped.laz") == before).mean() > 0.99


def test_a_forest_with_a_path_in_a_circle_is_refused(model, site, tmp_path):
    stored = Checkpoint.load(model)
    stored.state_dict["forest.targets"][0] = 0
    stored.save(tmp_path / "edited.pth")
    with pytest.raises(PcsslError, match="forest has a path"):
        labels_of(tmp_path / "edited.pth", site / "tiles/test/2.laz")


def test_a_recipe_with_plain_windows_gives_that_backbone_its_heights(model, site, tmp_path):
    window = dict(type="SceneWindow", voxel_size="${voxel_size}", side=32)
    options = {"preprocessing": [window], "model.type": "SemanticSegmentation"}
    options |= {"train_cfg.max_epochs": 1, "explain": False, "stages.scratch": None}
    pretrained = site / "pre/final.pth"
    apis.train(
        SEGMENT, data=site / "tiles", work_dir=tmp_path, pretrained=pretrained, cfg_options=options
    )
    (stored,) = Checkpoint.load(tmp_path / "final.pth").preprocessing
    assert stored["type"] == "GroundWindow" and not stored["flatten"]


def test_an_interrupted_run_ends_with_the_same_network_and_forest(site, tmp_path):
    options = QUICK | {"data_root": str(site / "tiles"), "evaluation": None}
    options |= {"train_cfg.max_epochs": 2, "default_hooks.checkpoint.interval": 1}
    train_in_pieces(SEGMENT, tmp_path / "whole", options)
    train_in_pieces(SEGMENT, tmp_path / "pieces", options, 5)
    assert_same_tensors(*(weights(tmp_path / name / "final.pth") for name in ("whole", "pieces")))


@pytest.mark.parametrize("is_sorted", [False, True], ids=["as written", "sorted by MMEngine"])
def test_the_runs_own_config_resumes_it_with_the_channels_in_their_order(site, tmp_path, is_sorted):
    options = QUICK | {"data_root": str(site / "tiles"), "evaluation": None}
    run = tmp_path / "run"
    apis.train(SEGMENT, work_dir=run, cfg_options=options)
    whole, config = Checkpoint.load(run / "final.pth"), Config.fromfile(run / "config.py")
    assert list(config.model.backbone.channels) == list(whole.channels) != sorted(whole.channels)
    if is_sorted:
        config.dump(run / "config.py")
    shutil.rmtree(run / "scratch")
    for name in ("final.pth", "metrics.json", "report.html"):
        (run / name).unlink(missing_ok=True)
    apis.train(run / "config.py", resume=run)
    assert_same_tensors(whole.state_dict, weights(run / "final.pth"))


def test_the_default_inputs_can_be_left_out(site, tmp_path):
    options = QUICK | {"auto.channels": [], "evaluation": None}
    apis.train(SEGMENT, data=site / "tiles", work_dir=tmp_path, cfg_options=options)
    assert list(Checkpoint.load(tmp_path / "final.pth").channels) == [
        "ground_heights",
        "local_surface",
    ]


def test_windows_go_to_a_rare_class_and_an_epoch_covers_the_points(tmp_path):
    codes = write_tile(tmp_path / "0.laz", 0)
    dataset = build_dataset(dict(type="SceneFolder", root=tmp_path, test_share=0), WINDOW)
    windows = [dataset[seed % len(dataset), seed].cloud for seed in range(150)]
    assert {len(window) for window in windows} == {200} and not dataset.has_few_labels
    share = np.mean([window.fields["label"] == 2 for window in windows])
    assert share > 1.5 * np.mean(codes == HOUSE)
    assert 200 * len(dataset) == pytest.approx(len(codes), rel=0.25)


def test_the_forest_gets_each_click_once_though_pieces_overlap(site):
    dataset = build_dataset(dict(type="SceneFolder", root=site / "tiles"), WINDOW)
    drawn = draw_examples(dataset, ["ground_heights"], per_class=1000, seed=0)
    assert np.bincount(drawn.labels).tolist() == drawn.counts.tolist() == [30, 30, 30]
    fewer = draw_examples(dataset, ["ground_heights"], per_class=7, seed=0)
    assert np.bincount(fewer.labels).tolist() == [7, 7, 7]


def test_tiles_answer_for_each_point_once_and_keep_low_plants_off_the_ground(site):
    ground = io.read(site / "tiles/test/2.laz")
    plants = ground.select(np.flatnonzero(ground.fields["classification"] == 2)[:500])
    points = np.r_[ground.points, plants.points + np.array([0, 0, 0.35])]
    tiles = list(GroundWindow(2.0, side=16).tiles(replace(ground, points=points, fields={})))
    assert sorted(np.concatenate([part.rows for part in tiles])) == list(range(len(points)))
    heights = torch.empty(len(points))
    for part in tiles:
        heights[part.rows] = torch.from_numpy(
            part.cloud.fields["ground_heights"][part.places, -1]
        ).float()
    assert (heights[-500:] > 0.8).float().mean() > 0.9


def test_lifting_gives_the_heights_of_a_scan_whose_roofs_are_that_much_higher():
    points, codes = tile(0)
    window, above = GroundWindow(0.7), codes != GROUND
    cloud = window.prepared(PointCloud(points))
    batch = PointBatch.from_clouds([cloud])
    lifted = RandomLift(0.7, 1.0, 1.0, probability=1.0)(batch, BatchGenerator(0, [0]))
    rises = (lifted.coords - batch.coords)[:, 2].numpy()
    assert rises.max() > 1 and np.allclose(rises, rises.max() * above, atol=1e-4)
    higher = window.prepared(PointCloud(points + np.outer(rises, (0, 0, 1))))
    errors = np.abs(lifted.channels["ground_heights"].numpy() - higher.fields["ground_heights"])
    assert np.percentile(errors, 95) < 0.05

    inputs = np.c_[cloud.fields["shape_features"], cloud.fields["ground_heights"]].astype("f4")
    rows, copies = RandomLift(0.7).of_examples(
        inputs, window.feature_width, np.random.default_rng(0)
    )
    assert above[rows].all() and len(rows) > above.sum() / 3
    assert (copies[:, -1] > inputs[rows, -1]).all() and (copies[:, :9] == inputs[rows, :9]).all()


@pytest.mark.parametrize("window", [None, GroundWindow(0.7)], ids=["as stored", "as logarithms"])
def test_first_returns_are_what_a_sensor_with_one_return_would_give(window):
    points, rng = tile(0, 500)[0], np.random.default_rng(0)
    counts = rng.integers(1, 5, len(points))
    numbers = rng.integers(1, counts + 1)
    cloud = PointCloud(points, dict(return_number=numbers, number_of_returns=counts))
    batch = PointBatch.from_clouds([window.prepared(cloud) if window else cloud] * 30)
    changed = RandomFirstReturns(0.5)(batch, BatchGenerator(0, range(30)))
    assert set(changed.sizes) == {len(points), (numbers == 1).sum()}
    one = changed.select([int(np.argmin(changed.sizes))])
    assert torch.equal(one.coords, batch.select([0]).coords[numbers == 1])
    assert (one.channels["number_of_returns"] == (0 if window else 1)).all()


def test_the_local_surface_tells_a_wall_from_a_floor_and_a_bush():
    rng = np.random.default_rng(0)
    floor, wall, bush = rng.uniform(0, 8, (3, 3000, 3)) * [[(1, 1, 0)], [(0, 1, 1)], [(1, 1, 1)]]
    points = np.r_[floor, wall - (20, 0, 0), bush - (40, 0, 0)]
    cloud = GroundWindow(0.5, surface=True).prepared(PointCloud(points))
    of_floor, of_wall, of_bush = np.median(cloud.fields["local_surface"].reshape(3, -1, 3, 4), 1)
    assert (of_floor[:, 3] > 0.95).all() and (of_wall[:, 3] < 0.2).all()  # |z| of the normal
    assert (of_bush[:, 1] > 0.4).all() and (of_floor[:, 1] < 0.05).all()  # scattering


def test_a_model_with_a_forest_trains_on_two_ranks(site, tmp_path):
    command = ["train", SEGMENT, "--data", site / "tiles", "--work-dir", tmp_path / "run"]
    on_ranks(2, *command, *pairs(QUICK))
    assert read(tmp_path / "run/metrics.json")["forest/mIoU"] > 85
