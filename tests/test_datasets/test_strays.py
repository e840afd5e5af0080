"""Stray points, missed returns, and files with no shape."""

import numpy as np
import pytest
from scans import EXTENTS, SMALL, save_classifier, shape, write_classes
from scipy.spatial.transform import Rotation

import pcssl
from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms import RemoveStrays
from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

FOLDER, QUICK = "classification/folder", SMALL | {"train_cfg.max_epochs": 2}


def kept_rows(points):
    cloud = PointCloud(points, {"row": np.arange(len(points))})
    return RemoveStrays()(cloud, np.random.default_rng(0)).fields["row"].tolist()


def far_points(kind, rng):
    """For an object within the unit ball."""
    directions = shape("ball", rng, 20)
    return {
        "one": 2.5 * directions[:1],
        "three at six radii": 6 * directions[:3],
        "three together": 4 * directions[0] + 0.01 * directions[1:4],
        "a chain": np.geomspace(2.5, 1e9, 6)[:, None] * directions[:6],
        "a haze": rng.uniform(2.5, 8, (15, 1)) * directions[:15],
        "a distant clump": 5 * directions[0] + 0.1 * directions[1:16],
    }[kind]


@pytest.mark.parametrize(
    "strays",
    ["one", "three at six radii", "three together", "a chain", "a haze", "a distant clump"],
)
def test_exactly_the_strays_go_in_any_unit_place_and_pose(strays):
    rng = np.random.default_rng(0)
    for kind in [*EXTENTS] * 10:
        body = shape(kind, rng, rng.integers(160, 2000))
        points = Rotation.random(rng=rng).apply(np.r_[body, far_points(strays, rng)])
        moved = points * 10 ** rng.uniform(-3, 3) + rng.uniform(-5e5, 5e5, 3)
        assert kept_rows(moved) == list(range(len(body)))


def test_a_sparse_object_loses_three_strays():
    rng = np.random.default_rng(0)
    for count in range(20, 70):
        points = np.r_[shape("ball", rng, count), far_points("three at six radii", rng)]
        assert kept_rows(points) == list(range(count))


def test_an_antenna_a_nearby_part_and_one_point_at_the_origin_stay():
    rng = np.random.default_rng(0)
    body = shape("ball", rng, 1000)
    antenna = np.linspace((0, 0, 1), (0, 0, 6), 40)
    for part in (antenna, 0.1 * body[:50] + (2.2, 0, 0), np.zeros((1, 3))):
        assert len(kept_rows(np.r_[body, part])) == len(body) + len(part)
    for count in range(1, 8):
        assert kept_rows(np.ones((count, 3))) == kept_rows(np.zeros((count, 3))) == [*range(count)]


def test_real_shapes_lose_next_to_nothing(shared):
    clouds = np.load(shared / "data/modelnet40/test.npz")["points"][::5].astype(float)
    lost = np.array([1024 - len(kept_rows(points)) for points in clouds])
    assert (lost > 0).mean() < 0.01 and lost.max() < 10


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strays")
    apis.train(
        FOLDER, data=write_classes(folder / "data"), work_dir=folder / "run", cfg_options=QUICK
    )
    return folder / "run/final.pth"


@pytest.mark.parametrize(("count", "zeros"), [(60, 2), (200, 80), (3000, 300_000), (20_000, 9)])
def test_strays_and_missed_returns_change_no_answer(model, tmp_path, count, zeros):
    rng = np.random.default_rng(0)
    body, center = shape("disc", rng, count), np.array([4.0, 1, 0])
    extra = np.r_[far_points("three at six radii", rng) + center, np.zeros((zeros, 3))]
    paths = tmp_path / "clean.npy", tmp_path / "raw.npy"
    np.save(paths[0], body + center)
    np.save(paths[1], np.insert(body + center, rng.integers(count, size=len(extra)), extra, axis=0))
    clean, raw = pcssl.load_encoder(model).embed(paths, batch_size=1)
    assert clean.equal(raw)
    clean, raw = apis.predict(model, paths).rows
    assert clean[1:] == raw[1:]


def test_a_sensors_file_has_the_answer_of_its_real_returns(model, shared):
    path, encoder = shared / "data/field_reports/zero_returns.pcd", pcssl.load_encoder(model)
    points = io.read(path).points
    assert encoder.embed(path).equal(encoder.embed(points[points.any(axis=1)]))


def test_strays_set_no_scale_where_size_is_kept(tmp_path):
    scales, options = [], QUICK | {"auto.keep_size": True, "dataset.test_share": 0}
    for name, extra in (("clean", np.zeros((0, 3))), ("raw", np.array([[50.0, 0, 0]]))):
        data = write_classes(tmp_path / name, change=lambda points, e=extra: np.r_[points, e])
        run = tmp_path / f"{name}_run"
        apis.train(FOLDER, data=data, work_dir=run, cfg_options=options)
        scales.append(Checkpoint.load(run / "final.pth").preprocessing[-2]["largest"])
    assert scales[1] == pytest.approx(scales[0], rel=0.01)


SHAPELESS = {
    "one point": [[0, 0, 0]],
    "repeats": [[1, 2, 3]] * 50,
    "two points": [[1, 2, 3], [2, 2, 3]] * 5,
    "two points among missed returns": [[1, 2, 3], [2, 2, 3]] + [[0, 0, 0]] * 50,
}


@pytest.mark.parametrize("points", SHAPELESS.values(), ids=SHAPELESS)
def test_a_file_with_no_shape_is_a_bad_file(model, tmp_path, points):
    data, refusal = write_classes(tmp_path / "data"), r"dot\.npy has no shape"
    np.save(data / "rod/dot.npy", np.array(points, float))
    for checkpoint in (model, save_classifier(tmp_path / "other.pth")):
        with pytest.raises(PcsslError, match=refusal):
            apis.predict(checkpoint, data / "rod/dot.npy")
    assert len(apis.predict(model, data, skip_bad=True).rows) == 15
    with pytest.raises(PcsslError, match=refusal):
        apis.train(FOLDER, data=data, work_dir=tmp_path / "run", cfg_options=QUICK)
