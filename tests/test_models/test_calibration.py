"""Folds, and the weights and thresholds that follow from their answers."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scans import SMALL_BACKBONE

from pcssl.datasets.subsets import cross_validation_folds
from pcssl.models.calibration import fit_weights, threshold_above
from pcssl.models.tasks import ForestClassification


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_together_and_leave_every_class_something_to_learn_from(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 60)
    labels, groups = rng.integers(4, size=count), rng.integers(rng.integers(1, 90), size=count)
    folds = cross_validation_folds(SimpleNamespace(labels=labels, fold_keys=lambda: groups))
    held = [index for fold in folds for index in fold]
    assert len(held) == len(set(held))
    for fold in folds:
        assert not set(groups[fold]) & set(np.delete(groups, fold))
        assert set(np.delete(labels, fold)) == set(labels)


def test_folds_share_each_class_evenly():
    labels = np.arange(3).repeat((5, 10, 50))
    folds = cross_validation_folds(SimpleNamespace(labels=labels, fold_keys=lambda: range(65)))
    assert [np.bincount(labels[fold]).tolist() for fold in folds] == [[1, 2, 10]] * 5


def test_the_weights_from_which_labels_were_drawn_are_found_again():
    generator = torch.Generator().manual_seed(0)
    members = torch.randn(20_000, 2, 4, generator=generator).log_softmax(dim=2)
    true = (2.5 * members[:, 0] + 0.3 * members[:, 1]).softmax(dim=1)
    labels = torch.multinomial(true, 1, generator=generator)[:, 0]
    np.testing.assert_allclose(fit_weights(members, labels), (2.5, 0.3), atol=0.06)


def test_ten_right_answers_do_not_make_a_score_of_one():
    members = torch.tensor([0.9, 0.1]).log().expand(10, 2, 2)
    scores = (members[0] * fit_weights(members, torch.zeros(10).long())[:, None]).sum(0).softmax(0)
    assert 0.9 < scores[0] < 0.99


@pytest.mark.parametrize("count", [19, 39, 200])
def test_new_values_exceed_the_threshold_at_the_wanted_rate(count):
    values = torch.rand(2000, count, generator=torch.Generator().manual_seed(0))
    beyond = 1 - torch.stack([threshold_above(row, 0.05) for row in values])
    assert beyond.mean() == pytest.approx(0.05, abs=0.003)


def test_a_member_that_guesses_gets_no_say_from_few_samples():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(25) % 5
    members = torch.randn(25, 2, 5, generator=generator)
    members[torch.arange(25), 1, labels] += 2
    guessing, knowing = fit_weights(members.log_softmax(dim=2), labels)
    assert guessing < 0.25 and knowing > 1.5


@pytest.mark.parametrize(("features", "is_capped"), [(["size"], True), (["size", "shape"], False)])
def test_a_flawless_network_leads_only_if_the_details_of_shape_help(features, is_capped):
    task = ForestClassification(
        features, 5, backbone=SMALL_BACKBONE, head=dict(type="ClassifierHead"), num_classes=3
    )
    generator, labels = torch.Generator().manual_seed(0), torch.arange(300) % 3
    members = torch.randn(300, 2, 3, generator=generator)
    members[torch.arange(300), :, labels] += torch.tensor([8.0, 2.5])
    evidence = torch.cat([members.log_softmax(dim=2).flatten(1), torch.zeros(300, 1)], dim=1)
    task.calibrate(evidence, labels.numpy())
    network, forest = task.weights.tolist()
    assert network <= forest / 4 if is_capped else network > forest
