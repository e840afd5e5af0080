"""Scores of scenes, against cases worked out on paper and against scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from pcssl import ops
from pcssl.evaluation import InstanceProtocol, SegmentationProtocol
from pcssl.evaluation.metrics.classification import confusion_counts
from pcssl.evaluation.metrics.scenes import average_precision, instance_overlaps, semantic_scores
from pcssl.models.tasks import Labelling

DATA = dict(
    test=dict(type="ProceduralRooms", split="test", test_size=3, num_points=6000),
    preprocessing=[dict(type="SceneWindow", voxel_size=0.1)],
)


@pytest.mark.parametrize("seed", range(3))
def test_miou_is_scikit_learns_over_the_classes_that_occur(seed):
    truth, predicted = np.random.default_rng(seed).integers([[4], [6]], size=(2, 200))
    scores = semantic_scores(confusion_counts(truth, predicted, 7), "abcdefg")
    expected = jaccard_score(truth, predicted, labels=range(4), average="macro")
    assert scores["mIoU"] == pytest.approx(100 * expected)


def test_folds_pool_their_counts():
    folds = [[[90, 10], [0, 0]], [[0, 0], [5, 5]], [[10, 0], [0, 10]]]
    details = [dict(classes=["a", "b"], confusion=each) for each in folds]
    pooled = SegmentationProtocol(**DATA).pooled(details)
    assert pooled["mIoU"] == pytest.approx(100 * (100 / 115 + 15 / 30) / 2)


def precision(truth, predicted, scores, threshold):
    """A letter for each point: its instance, `.` for none, and in the truth `v` for void."""
    ids, found = (np.array(["abcd".find(letter) for letter in e]) for e in (truth, predicted))
    labels = np.array([-(letter == "v") for letter in truth])
    given = np.zeros(len(ids), int), found, np.array(scores, float)
    return average_precision([dict(instance_overlaps(labels, ids, *given, 2))[0]], threshold)


@pytest.mark.parametrize(
    ("truth", "predicted", "scores", "threshold", "expected"),
    [
        ("aaaabbbb", "aaaabbbb", [0.9, 0.8], 0.5, 100),
        ("aaaabbbb", "aaaa....", [0.9], 0.5, 50),
        ("aaaabbbb", "........", [], 0.5, 0),
        ("aaaa", "aa..", [0.9], 0.5, 0),  # the IoU must exceed the threshold
        ("aaaa", "aa..", [0.9], 0.25, 100),
        # A false one first: from precision 0 at recall 0 to 1/2 at 1, with no envelope.
        ("aaaa....", "aaaabbbb", [0.5, 0.9], 0.5, 25),
        # Right, false, right: 1/2 × 1 + 1/2 × (1/2 + 2/3) / 2.
        ("aabb..", "aabbcc", [0.9, 0.5, 0.7], 0.5, 100 * (1 / 2 + 7 / 24)),
        ("aaaa....", "aaaabbbb", [0.9, 0.9], 0.5, 75),  # equal scores are one point
        ("aaaavvvv", "aaaabbbb", [0.5, 0.9], 0.5, 100),  # on void
        ("aaaabc.", "aaaabbb", [0.5, 0.9], 0.5, 100),  # mostly on true ones that are too small
        ("aaaa.", "aaaab", [0.5, 0.9], 0.5, 100),  # itself too small
        # The second match of the first is false: 1/2 × 1 + 1/2 × (1/2 + 2/3) / 2.
        ("aaaabb", "aabbcc", [0.8, 0.9, 0.1], 0.25, 100 * (1 / 2 + 7 / 24)),
        ("aaabbb", "aaaaaa", [0.9], 0.25, 50),  # one prediction finds only one
    ],
)
def test_average_precision_in_worked_cases(truth, predicted, scores, threshold, expected):
    assert precision(truth, predicted, scores, threshold) == pytest.approx(expected)


def test_the_truth_scores_100():
    def truth(scene):
        instances = scene.fields["instance"]
        return Labelling(scene.fields["label"], instances, np.ones(instances.max() + 1))

    for protocol in (SegmentationProtocol(**DATA), InstanceProtocol(**DATA)):
        metrics = protocol.scores_of(truth, protocol.test.classes, protocol.test).metrics
        assert protocol.main_key in metrics and set(metrics.values()) == {100}


def test_groups_are_the_connected_components():
    line = np.arange(50)[:, None] * np.array([0.7, 0, 0])
    crowd = np.random.default_rng(0).normal(100, 0.05, (20_000, 3))
    groups = ops.touching_groups(np.concatenate([line, crowd, line + np.array([0, 1.5, 0])]), 1.0)
    parts = [set(each.tolist()) for each in np.split(groups, [50, 20_050])]
    assert [len(each) for each in parts] == [1, 1, 1] and len(set(groups.tolist())) == 3
