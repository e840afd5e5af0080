"""ScanNet, S3DIS, generated rooms, windows and the augmentations of scenes."""

import numpy as np
import pytest
import torch
from scenes import ON_MAP
from scipy.spatial import cKDTree

from pcssl.datasets import S3DIS, ProceduralRooms, ScanNet, build_dataset
from pcssl.datasets.loading import collate
from pcssl.datasets.scenes.facts import Measures
from pcssl.datasets.scenes.s3dis import CLASSES
from pcssl.datasets.scenes.scannet import read_raw, read_votenet
from pcssl.datasets.transforms import SceneWindow
from pcssl.errors import PcsslError
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointCloud

WINDOW = [dict(type="SceneWindow", voxel_size=0.1, side=30)]


@pytest.fixture
def scannet(shared):
    return shared / "data/layouts/scannet"


def test_votenets_points_are_vertices_of_the_converted_raw_scan_with_their_labels(scannet):
    table = scannet / "meta_data/scannetv2-labels.combined.tsv"
    raw = read_raw(scannet / "scans/scene0000_00", table)
    theirs = read_votenet(scannet / "scannet_train_detection_data/scene0000_00_vert.npy")
    distances, rows = cKDTree(raw["points"]).query(theirs["points"], k=2)
    assert distances[:, 0].max() < 1e-6
    # A few vertices of the mesh coincide.
    same = [(raw[key][rows] == theirs[key][:, None]) for key in ("nyu40", "instance")]
    same.append((raw["color"][rows] == theirs["color"][:, None]).all(axis=2))
    assert (np.all(same, axis=0) & (distances < 1e-6)).any(axis=1).all()

    scene = ScanNet(scannet, "raw", skip_missing=True).scene(0)
    floor = scene.fields["label"] == ScanNet(scannet, skip_missing=True).classes.index("floor")
    assert (raw["nyu40"][floor] == 2).all() and np.median(scene.fields["normal"][floor, 2]) > 0.9


def test_scannets_splits_keep_each_room_on_one_side(scannet):
    rooms = {
        split: {name[5:9] for name in ScanNet(scannet, test_rooms=(6, 7), split=split).ids}
        for split in ("train", "test", "fit", "val")
    }
    assert rooms["test"] == {"0006", "0007"} and rooms["train"] == {f"000{n}" for n in range(6)}
    assert rooms["fit"] | rooms["val"] == rooms["train"] and not rooms["fit"] & rooms["val"]
    with pytest.raises(PcsslError, match=r"lacks 1,?184 of the 1,?201"):
        ScanNet(scannet)
    with pytest.raises(PcsslError, match=r"scene0000_00_vert.npy lacks the 3 columns of 'normal'"):
        ScanNet(scannet, test_rooms=(7,)).require_channels({"color": 3, "normal": 3})


def write_pointcept(folder, labels, shape):
    rng = np.random.default_rng(len(folder.as_posix()))
    arrays = {"coord": rng.random((5, 3), "f4"), "color": np.full((5, 3), 51, "u1")}
    arrays |= {name: np.arange(-1, 4).reshape(shape) for name in (labels, "instance")}
    folder.mkdir(parents=True)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)


def test_pointcepts_forms_are_read(tmp_path):
    for name in ("train/scene0001_00", "val/scene0002_00"):
        write_pointcept(tmp_path / name, "segment20", -1)
    write_pointcept(tmp_path / "Area_5/office_1", "segment", (-1, 1))
    for kind, name in ((ScanNet, "scene0002_00"), (S3DIS, "Area_5/office_1")):
        dataset = kind(tmp_path, split="test")
        fields = dataset.scene(0).fields
        assert dataset.ids == [name] and fields["color"] == pytest.approx(np.full((5, 3), 0.2))
        assert fields["label"].tolist() == fields["instance"].tolist() == [-1, 0, 1, 2, 3]
    np.save(tmp_path / "Area_5/office_1/segment.npy", np.zeros(4))
    with pytest.raises(PcsslError, match=r"office_1 has 5 points, but 'label' has the shape \[4\]"):
        dataset.scene(0)


def test_raw_s3dis_is_read_with_its_broken_lines(tmp_path):
    folder = tmp_path / "Area_5/hallway_6/Annotations"
    folder.mkdir(parents=True)
    (folder / "ceiling_1.txt").write_bytes(
        b"22.35 6.69 3.04 185\x00187 182\r\n-9.1 2.5 3.1 103.0\x100000 101 99\r\n\r\n"
    )
    (folder / "stairs_1.txt").write_text("1 2 3 255 0 51\n")
    (folder / "._stairs_1.txt").write_bytes(b"\0\5")
    scene = S3DIS(tmp_path, split="test").scene(0)
    assert scene.points.tolist() == [[22.35, 6.69, 3.04], [-9.1, 2.5, 3.1], [1, 2, 3]]
    colors = [[185, 187, 182], [103, 101, 99], [255, 0, 51]]
    assert (255 * scene.fields["color"]).round().tolist() == colors
    assert [CLASSES[each] for each in scene.fields["label"]] == ["ceiling", "ceiling", "clutter"]
    assert scene.fields["instance"].tolist() == [0, 0, 1]
    for text in ("1 2 3 4 5 6\n1 2 3 4\n", ""):
        (folder / "wall_1.txt").write_text(text)
        with pytest.raises(PcsslError, match=r"wall_1\.txt cannot be read"):
            S3DIS(tmp_path, split="test").scene(0)
    with pytest.raises(PcsslError, match="lacks 5 of the 5"):
        S3DIS(tmp_path)


def test_a_rooms_boxes_hold_its_furniture_and_say_nothing_of_its_class():
    rooms, sizes = ProceduralRooms(train_size=20, num_points=3000, max_noise=0), {}
    for scene in map(rooms.generated, range(20)):
        boxes, fields = scene.boxes, scene.fields
        instances = np.unique(fields["instance"][fields["label"] > 2])
        labels = (boxes.labels + 3).tolist()
        for box, label, instance in zip(boxes.values.numpy(), labels, instances, strict=True):
            own = fields["instance"] == instance
            x, y, z = (scene.points[own] - box[:3]).T
            plan = (x + 1j * y) * np.exp(-1j * box[6])
            assert (np.abs([plan.real, plan.imag, z]).max(axis=1) <= box[3:6] / 2 + 1e-9).all()
            assert (fields["label"][own] == label).all()
            sizes.setdefault(label, []).append(box[3:6])
    lowest, highest = ([end(own, axis=0) for own in sizes.values()] for end in (np.min, np.max))
    assert len(sizes) == 8 and (np.max(lowest, axis=0) < np.min(highest, axis=0)).all()


@pytest.mark.parametrize("seed", range(4))
def test_tiles_answer_for_each_point_once_and_see_their_margin(seed):
    rng, window = np.random.default_rng(seed), SceneWindow(0.1, side=20)
    points = rng.random((3000, 3)) * [rng.uniform(1, 9), 3, 0.3] + ON_MAP
    points[0] += [1e5, 0, -1e4] if seed % 2 else 0
    answers = np.zeros(3000, int)
    for tile in window.tiles(PointCloud(points)):
        answers[tile.rows] += 1
        assert np.abs(tile.cloud.points[tile.places] + tile.origin - points[tile.rows]).max() < 0.05
        near = np.abs(points - tile.origin)[:, :2].max(axis=1) < 1.249
        assert cKDTree(tile.cloud.points + tile.origin).query(points[near])[0].max() < 0.087
        assert np.abs(tile.cloud.points).max() < 1.3
    assert (answers == 1).all()


def test_a_training_window_is_full_and_keeps_sparse_labels_without_depending_on_them():
    points = np.random.default_rng(0).random((40_000, 3)) * [4, 4, 0.01]
    labels = np.where(np.arange(40_000) % 400, -1, 1)
    for seed in range(5):
        few, none = (
            SceneWindow(0.4, side=5)(
                PointCloud(points, {"label": own}), np.random.default_rng(seed)
            )
            for own in (labels, np.full(40_000, -1))
        )
        assert np.array_equal(few.points, none.points) and len(few) <= 2 * 12 * 12
        assert np.ptp(few.points[:, :2], axis=0).min() > 1.8 and (few.fields["label"] > 0).sum() > 9
    assert len(SceneWindow(0.1, most_points=50)(PointCloud(points), np.random.default_rng(0))) == 50


def test_a_fraction_of_the_points_keeps_nested_true_labels():
    config = dict(type="ProceduralRooms", num_points=2000)
    whole, few, more = (
        build_dataset(config | {"point_fraction": share}, WINDOW).scene(0).fields["label"]
        for share in (None, 0.01, 0.1)
    )
    assert [(each >= 0).sum() for each in (whole, few, more)] == [2000, 20, 200]
    assert (few == more)[few >= 0].all() and (more == whole)[more >= 0].all()


@pytest.mark.parametrize(
    "config",
    [
        *(dict(type=name, low=0.3, high=0.6) for name in ("RandomSubset", "RandomBall")),
        *(dict(type=name, low=0.3, high=0.6) for name in ("RandomCuboid", "RandomPatchDrop")),
        *(dict(type=name) for name in ("SimulatedView", "RandomFlip", "RandomTurn")),
        dict(type="ElasticDistortion"),
    ],
    ids=lambda config: config["type"],
)
def test_an_augmentation_keeps_what_belongs_to_a_point_in_any_company(config):
    rooms = ProceduralRooms(train_size=3, num_points=800, preprocessing=WINDOW)
    batch, augment = collate(list(rooms)), TRANSFORMS.build(config)
    batch.channels["row"] = torch.arange(len(batch.coords))[:, None]
    view = augment(batch, BatchGenerator(1, [0, 1, 2]))
    rows = view.channels["row"][:, 0]
    assert view.point_labels.equal(batch.point_labels[rows])
    assert view.instances.equal(batch.instances[rows])
    alone = augment(batch.select([2]), BatchGenerator(1, [2]))
    torch.testing.assert_close(alone.coords, view.select([2]).coords)
    if config["type"] in ("RandomFlip", "RandomTurn"):
        torch.testing.assert_close(view.coords.norm(dim=1), batch.coords.norm(dim=1))
    if view.sizes == batch.sizes:
        assert (view.coords - batch.coords).norm(dim=1).mean() > 0.01
    else:
        assert view.coords.equal(batch.coords[rows]) and min(view.sizes) > 0


def test_an_overfull_tile_is_cut_smaller_and_training_drops_a_high_outlier(monkeypatch):
    monkeypatch.setattr("pcssl.datasets.transforms.windows._MAX_TILE_POINTS", 300)
    points = np.random.default_rng(0).random((3000, 3)) * [4, 3, 0.1]
    points[0, 2] = 1e4
    tiles = list(SceneWindow(0.1, side=30).tiles(PointCloud(points)))
    assert sorted(np.concatenate([tile.rows for tile in tiles])) == list(range(3000))
    for tile in tiles:
        assert np.abs(tile.cloud.points[tile.places] + tile.origin - points[tile.rows]).max() < 0.05
        assert len(tile.cloud) <= 300
    assert SceneWindow(0.1)(PointCloud(points), np.random.default_rng(0)).points[:, 2].max() < 0.1


def test_the_slope_of_the_ground_hardly_changes_the_voxel_size():
    flat = np.random.default_rng(0).random((50_000, 3)) * [250, 250, 25]
    sloping = flat + 0.4 * flat[:, :1] * np.array([0, 0, 1])
    assert Measures.of(flat).height < Measures.of(sloping).height < 1.25 * Measures.of(flat).height
