import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics as oracle

from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import collate
from pcssl.evaluation import HeightBaseline
from pcssl.evaluation.metrics import classification
from pcssl.evaluation.statistics.repeats import score_rows, summarize
from pcssl.models.losses import CrossEntropyLoss


def test_accuracies_by_hand_leave_out_a_class_without_samples():
    confusion = classification.confusion_counts(np.array([0, 0, 0, 1]), np.array([0, 0, 2, 1]), 3)
    assert confusion.tolist() == [[2, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert classification.accuracies(confusion) == pytest.approx(
        {"accuracy": 75, "mean_class_accuracy": 100 * (2 / 3 + 1) / 2}
    )


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(10))
def test_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = rng.integers(0, 7, (2, rng.integers(3, 60)))
    confusion = classification.confusion_counts(truth, predicted, 7)
    assert (confusion == oracle.confusion_matrix(truth, predicted, labels=range(7))).all()
    assert classification.accuracies(confusion) == pytest.approx(
        {
            "accuracy": 100 * oracle.accuracy_score(truth, predicted),
            "mean_class_accuracy": 100 * oracle.balanced_accuracy_score(truth, predicted),
        }
    )
    jaccard = oracle.jaccard_score(
        truth, predicted, labels=range(8), average="macro", zero_division=1
    )
    assert classification.shape_iou(truth, predicted, range(8)) == pytest.approx(100 * jaccard)


def test_part_ious_by_hand():
    # Part 4 has 1 of 2, part 5 has 2 of 3, and neither side names part 6.
    iou = classification.shape_iou(np.array([4, 4, 5, 5]), np.array([4, 5, 5, 5]), [4, 5, 6])
    assert iou == pytest.approx(100 * (1 / 2 + 2 / 3 + 1) / 3)
    means = classification.mean_ious(np.array([100.0, 50, 60, 10]), np.array([0, 0, 0, 7]))
    assert means == {"instance_mIoU": 55, "class_mIoU": 40}


def test_the_height_baseline_is_the_commonest_part_of_each_layer():
    train = ProceduralShapes(train_size=36, num_points=200, max_tilt=0)
    batch = collate(list(train))
    z = batch.dense()[..., 2]
    low, high = z.amin(1, True), z.amax(1, True)
    cells = (40 * ((z - low) / (high - low))).long().clamp(max=39) + 40 * batch.labels[:, None]
    truth, predicted = batch.point_labels.view_as(z), HeightBaseline(train)(batch).view_as(z)
    for cell in cells.unique():
        counts = truth[cells == cell].bincount()
        assert (counts[predicted[cells == cell]] == counts.max()).all()


def test_the_gain_is_paired_and_has_students_interval():
    own, control = [71.0, 80.5, 90.0], [68.0, 77.0, 87.5]
    summary = summarize({"few/accuracy": own, "few/scratch/accuracy": control})
    assert (summary["few/accuracy/gain/low"], summary["few/accuracy/gain/high"]) == pytest.approx(
        stats.ttest_rel(own, control).confidence_interval(0.95)
    )
    assert summary["few/accuracy/gain/std"] == pytest.approx(0.5)
    assert score_rows(summary) == [
        ("few/accuracy", "80.5 ± 9.5", "scratch", "77.5 ± 9.8", "+3.0; 95% interval +1.8 to +4.2")
    ]
    assert summarize({"accuracy": [1.0], "scratch/accuracy": [2.0]}).keys() == {
        "accuracy",
        "scratch/accuracy",
    }


def test_smoothing_gives_its_share_to_the_wrong_classes_alone():
    logits = torch.tensor([[0.3, -1.0, 2.0]])
    expected = -(torch.tensor([0.1, 0.8, 0.1]) * logits.log_softmax(1)).sum()
    torch.testing.assert_close(CrossEntropyLoss(0.2)(logits, torch.tensor([1])), expected)
