import numpy as np
import pytest
import torch

import pcssl
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ProceduralShapes
from pcssl.errors import PcsslError
from pcssl.evaluation import FewShotProbe, KNNProbe, ProbeProtocol, feature_health


def test_effective_rank_and_spread_of_hand_worked_cases():
    axes = torch.cat([torch.eye(5), -torch.eye(5)]).repeat(4, 1)
    assert feature_health(axes) == pytest.approx((1, 5, False))
    assert feature_health(torch.ones(40, 5)) == pytest.approx((0, 0, True), abs=1e-12)
    line = feature_health(torch.linspace(-1, 1, 40)[:, None] * torch.ones(5))
    assert line == pytest.approx((1, 1, True))


def test_the_knn_probe_votes_by_direction():
    train = np.array([[10.0, 0], [-10, 0], [0, 10], [0, -10]])
    assert KNNProbe(k=3).predict(
        train, np.arange(4), np.array([[0.1, 0.02], [-1, -90]])
    ).tolist() == [0, 3]


def test_splits_are_matched_by_class_name_not_by_number(tiny_run, tmp_path):
    dataset = ProceduralShapes(train_size=24, num_points=64)
    points = np.stack([sample.cloud.points for sample in dataset])
    np.savez(tmp_path / "train.npz", points=points, labels=dataset.labels, classes=dataset.classes)
    np.savez(
        tmp_path / "test.npz",
        points=points,
        labels=11 - dataset.labels,
        classes=dataset.classes[::-1],
    )
    config = {
        split: dict(type="ArrayDataset", root=tmp_path, split=split) for split in ("train", "test")
    }
    protocol = ProbeProtocol(
        **config, probes=dict(knn=dict(type="KNNProbe", k=1)), preprocessing=[]
    )
    assert (
        protocol.score(Checkpoint.load(tiny_run / "final.pth"), "").metrics["knn/accuracy"] == 100
    )


def test_embedding_takes_raw_clouds_and_paths_in_any_company(tiny_run, tmp_path):
    encoder, rng = pcssl.load_encoder(tiny_run / "final.pth"), np.random.default_rng(0)
    cloud = rng.normal(size=(500, 3))
    np.save(tmp_path / "far.npy", cloud * 40 + 5e6)
    alone = encoder.embed(cloud)
    together = encoder.embed(
        [rng.normal(size=(9, 3)), tmp_path / "far.npy", torch.tensor(cloud)], batch_size=2
    )
    assert alone.shape == (1, encoder.width) and not together[0].allclose(alone[0])
    torch.testing.assert_close(together[1:], alone.expand(2, -1), atol=1e-4, rtol=0)


def test_few_shot_episodes_score_by_the_classes_that_features_tell_apart():
    labels = np.repeat(list("abcdef"), 12)
    features = np.eye(6)[np.repeat(range(6), 12)]
    probe = FewShotProbe(ways=3, shots=4, queries=5, episodes=7)
    assert probe.right(features, labels, features, labels).tolist() == [True] * (7 * 3 * 5)
    assert np.mean(probe.right(features, labels, 0 * features, labels)) == pytest.approx(1 / 3)
    with pytest.raises(PcsslError, match="needs 7 classes with 4 clouds"):
        FewShotProbe(ways=7, shots=4).right(features, labels, features, labels)
