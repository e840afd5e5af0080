"""The forest as tensors, against scikit-learn's own."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from pcssl.checkpoint import load_strictly
from pcssl.errors import PcsslError
from pcssl.models.forest import Forest
from pcssl.models.losses import SegmentationLoss


def examples(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(3000, 5)).astype("f4")
    return inputs, np.array([0, 1, 3])[(inputs[:, :3] + rng.normal(size=(3000, 3))).argmax(1)]


def fitted():
    forest = Forest(5, 4, trees=3)
    forest.fit(*examples(0), seed=0)
    return forest


@pytest.mark.parametrize("kind", [ExtraTreesClassifier, RandomForestClassifier])
def test_it_gives_the_probabilities_of_scikit_learn_and_none_to_an_absent_class(kind):
    model = kind(7, min_samples_leaf=3, random_state=0).fit(*examples(0))
    forest, inputs = Forest(5, 4), np.r_[examples(0)[0], examples(1)[0]]
    forest.copy_trees(model)
    found = forest(torch.from_numpy(inputs))
    np.testing.assert_allclose(found[:, [0, 1, 3]], model.predict_proba(inputs), atol=0.005)
    assert not found[:, 2].any()


def test_its_state_loads_at_any_length_but_no_other_width():
    forest, loaded, inputs = fitted(), Forest(5, 4), torch.from_numpy(examples(1)[0])
    load_strictly(loaded, forest.state_dict(), "stored")
    assert loaded.is_sound() and loaded(inputs).equal(forest(inputs))
    with pytest.raises(PcsslError, match="votes is"):
        load_strictly(Forest(5, 3), forest.state_dict(), "stored")


@pytest.mark.parametrize(
    "name, row, value",
    [
        *[("targets", 0, 0), ("targets", 0, 10**6), ("targets", -1, 10**6), ("targets", -1, -1)],
        *[("columns", 0, 5), ("columns", -1, 0), ("roots", 1, 10**6), ("roots", 1, -2)],
    ],
)
def test_a_path_out_of_the_arrays_or_in_a_circle_is_noticed(name, row, value):
    forest = fitted()
    forest.arrays[name][row] = value
    assert not forest.is_sound()


def test_class_weights_make_the_loss_a_weighted_mean():
    logits, labels = torch.randn(20, 3), torch.arange(20) % 4 - 1
    weights = torch.tensor([0.01, 0.002, 0.03])
    expected = torch.nn.functional.cross_entropy(logits, labels, weights, ignore_index=-1)
    torch.testing.assert_close(SegmentationLoss()(logits, labels, weights), expected)
    assert SegmentationLoss()(logits, torch.full((20,), -1), weights) == 0
