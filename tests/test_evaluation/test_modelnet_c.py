import h5py
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from shapes import sphere
from support import CLASSIFY

from pcssl import apis
from pcssl.datasets import ModelNet
from pcssl.datasets.standard.modelnet import MODELNET40
from pcssl.datasets.standard.modelnet_c import CORRUPTIONS, LEVELS, DrawnCorruption
from pcssl.errors import PcsslError
from pcssl.evaluation.protocols.modelnet_c import corruption_errors

BALL = np.r_[sphere(512), -sphere(512)]


def draws(kind, level, count=40):
    rng = np.random.default_rng(0)
    return np.array([CORRUPTIONS[kind](BALL, level, rng) for _ in range(count)])


def test_the_clouds_have_the_benchmarks_sizes():
    sizes = {kind: [draws(kind, level, 2).shape[1] for level in LEVELS] for kind in CORRUPTIONS}
    assert sizes == dict.fromkeys(("scale", "jitter", "rotate"), [1024] * 5) | {
        "dropout_global": [768, 640, 512, 384, 256],
        "dropout_local": [924, 824, 724, 624, 524],
        "add_global": [1034, 1044, 1054, 1064, 1074],
        "add_local": [1124, 1224, 1324, 1424, 1524],
    }


def test_each_corruption_has_the_benchmarks_strength():
    extents = np.ptp(draws("scale", 5), axis=1)
    assert 3 < (extents.max(axis=1) / extents.min(axis=1)).max() < 4.05
    assert extents.max(axis=1) == pytest.approx(2, abs=0.05)
    assert (draws("jitter", 3) - BALL).std() == pytest.approx(0.03, rel=0.02)
    turns = [Rotation.align_vectors(points, BALL)[0] for points in draws("rotate", 5)]
    assert 28 < max(np.abs(turn.as_euler("xyz", True)).max() for turn in turns) <= 30
    radii = np.linalg.norm(draws("add_global", 5)[:, 1024:], axis=2)
    assert radii.max() < 1 and (radii**3).mean() == pytest.approx(0.5, abs=0.03)
    radii = np.linalg.norm(draws("add_local", 5)[:, 1024:], axis=2)
    assert radii.max() <= 1 and 0.06 < (1 - radii).mean() < 0.09  # 0.8 of a deviation, folded in
    local, spread = (
        min(KDTree(points).query(BALL)[0].max() for points in draws(kind, level))
        for kind, level in (("dropout_local", 5), ("dropout_global", 3))
    )
    assert local > 0.45 and spread < 0.3  # both drop about half, but only one leaves holes


def test_the_errors_are_those_that_the_benchmarks_own_program_gives():
    accuracies = 0.9 - np.sqrt(np.arange(35)).reshape(7, 5) / 17
    errors = corruption_errors(0.9137, dict(zip(CORRUPTIONS, accuracies.tolist(), strict=True)))
    assert (errors["mCE"], errors["RmCE"], errors["accuracy"]) == (1.456, 1.909, 0.673)


def test_released_files_score_as_the_same_clouds_do_when_they_are_drawn(tmp_path):
    labels, data, released = np.arange(12) % 3, tmp_path / "data", tmp_path / "c"
    data.mkdir()
    released.mkdir()
    for seed, split in enumerate(("train", "test")):
        extents = np.random.default_rng(seed).uniform(0.4, 0.6, (12, 3)) + 0.3 * np.eye(3)[labels]
        arrays = dict(points=BALL * extents[:, None], labels=labels, classes=MODELNET40[:3])
        np.savez(data / f"{split}.npz", **arrays)
    steps = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=1024)]
    options = {
        "dataset": dict(type="ModelNet", root=str(data)),
        "preprocessing": steps,
        "train_cfg.max_epochs": 30,
        "evaluation.type": "ModelNetCProtocol",
    }
    drawn = apis.train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    assert len({drawn[f"modelnet_c/{kind}/accuracy"] for kind in CORRUPTIONS}) > 2

    clean = ModelNet(data, split="test", preprocessing=steps)
    files = {f"{k}_{n - 1}": DrawnCorruption(clean, k, n) for k in CORRUPTIONS for n in LEVELS}
    for name, dataset in (files | {"clean": clean}).items():
        x, y, z = np.array([dataset[row].cloud.points for row in range(12)]).T
        with h5py.File(released / f"{name}.h5", "w") as archive:
            archive.update(data=np.array([x, z, -y]).T, label=labels[:, None])
    options |= {"evaluation.root": str(released)}
    model = tmp_path / "run/final.pth"
    read = apis.test(CLASSIFY, model, work_dir=tmp_path / "test", cfg_options=options)
    assert {key: read[key] for key in drawn} == drawn

    (released / "add_local_4.h5").unlink()
    with pytest.raises(PcsslError, match=r"add_local_4\.h5"):
        apis.test(CLASSIFY, model, work_dir=tmp_path / "lacking", cfg_options=options)


def test_another_number_of_points_is_refused_before_training(tmp_path):
    with pytest.raises(PcsslError, match=r"1024 points, .* leaves 40"):
        apis.train(
            CLASSIFY, work_dir=tmp_path, cfg_options={"evaluation.type": "ModelNetCProtocol"}
        )
    assert not list(tmp_path.rglob("*.pth"))
