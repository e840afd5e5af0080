"""Metrics that a config adds, and scores that are not percentages."""

import numpy as np
import pytest
from processes import on_ranks
from scipy import stats
from sklearn.metrics import jaccard_score
from support import CLASSIFY, ROOT, read

from pcssl import apis
from pcssl.datasets import ProceduralRoomBoxes, ProceduralShapes
from pcssl.errors import PcsslError
from pcssl.evaluation import Metric, ScoreKind
from pcssl.evaluation.metrics.direction import PERCENT, kind_of
from pcssl.evaluation.statistics.repeats import score_rows, summarize
from pcssl.evaluation.statistics.verdict import verdict_on_values
from pcssl.registry import METRICS

pytestmark = pytest.mark.usefixtures("no_report")
CONFIGS, LOWER = ROOT / "tests/configs", ScoreKind(higher_is_better=False)


@METRICS.register_module()
class Mistakes(Metric):
    """100 less the accuracy of clouds or of points."""

    def __init__(self, needs):
        self.needs, self.kinds = needs, {"mistakes": LOWER}

    def process(self, sample, output):
        truth = np.ravel(sample.label if self.needs == "label" else sample.cloud.fields["label"])
        return 100 * (np.ravel(output) != truth)[truth >= 0]

    def compute_metrics(self, results):
        return {"mistakes": np.concatenate(results).mean()}


@METRICS.register_module()
class FeatureWidth(Metric):
    needs = "features"

    def __init__(self):
        self.kinds = {"width": ScoreKind(higher_is_better=True)}

    def process(self, sample, output):
        return len(output)

    def compute_metrics(self, results):
        return {"width": max(results)}


@METRICS.register_module()
class BoxCounts(Metric):
    needs = "boxes"

    def __init__(self):
        self.kinds = dict.fromkeys(["true", "predicted"], ScoreKind(higher_is_better=True))

    def process(self, sample, output):
        return len(sample.cloud.boxes), len(output.scores)

    def compute_metrics(self, results):
        return dict(zip(self.kinds, np.sum(results, axis=0), strict=True))


@METRICS.register_module()
class ShapeIoU(Metric):
    needs = "point_labels"

    def __init__(self):
        self.kinds, self.parts = {"IoU": PERCENT}, ProceduralShapes(1).parts

    def process(self, sample, output):
        truth, parts = sample.cloud.fields["label"], self.parts[sample.label]
        return jaccard_score(truth, output, labels=parts, average="macro", zero_division=1)

    def compute_metrics(self, results):
        return {"IoU": 100 * np.mean(results)}


def added(*metrics):
    return {"evaluation.metrics": list(metrics)}


def mistakes(needs):
    return dict(type="Mistakes", needs=needs)


def test_a_classifiers_added_metrics_agree_with_its_accuracy(tmp_path):
    options = added(mistakes("label"), *(dict(type="TopKAccuracy", k=k) for k in (1, 12)))
    scores = apis.train(CLASSIFY, work_dir=tmp_path, cfg_options=options)
    assert scores["mistakes"] == pytest.approx(100 - scores["accuracy"])
    assert (scores["top1_accuracy"], scores["top12_accuracy"]) == pytest.approx(
        (scores["accuracy"], 100)
    )


def test_two_ranks_share_the_samples_of_an_added_metric(tmp_path):
    config = tmp_path / "config.py"
    config.write_text(
        f"_base_ = {str(CLASSIFY)!r}\ndataset = dict(test_size=71)\n"
        "evaluation = dict(metrics=[dict(type='TopKAccuracy', k=1)])\n"
    )
    on_ranks(2, "train", config, "--launcher", "pytorch", "--work-dir", "run", cwd=tmp_path)
    scores = read(tmp_path / "run/metrics.json")
    assert scores["top1_accuracy"] == pytest.approx(scores["accuracy"]) and scores["accuracy"] > 0


def test_probes_offer_their_labels_and_the_features_with_a_control(tmp_path, tiny_run):
    options = added(mistakes("label"), dict(type="FeatureWidth"))
    scores = apis.test(
        CONFIGS / "tiny.py", tiny_run / "final.pth", work_dir=tmp_path, cfg_options=options
    )
    for prefix in ("linear/", "linear/untrained_", "knn/"):
        assert scores[f"{prefix}mistakes"] == pytest.approx(100 - scores[f"{prefix}accuracy"])
    width = apis.load_encoder(tiny_run / "final.pth").width
    assert scores["width"] == scores["untrained_width"] == width


def test_labelled_scenes_reach_an_added_metric(tmp_path):
    options = added(mistakes("point_labels"))
    scores = apis.train(CONFIGS / "rooms.py", work_dir=tmp_path, cfg_options=options)
    assert scores["mistakes"] == pytest.approx(100 - scores["accuracy"])


def test_predicted_parts_reach_an_added_metric(tmp_path):
    options = added(dict(type="ShapeIoU"))
    scores = apis.train(CONFIGS / "segment.py", work_dir=tmp_path, cfg_options=options)
    for prefix in ("", "baseline/"):
        assert scores[f"{prefix}IoU"] == pytest.approx(scores[f"{prefix}instance_mIoU"])


def test_boxes_reach_an_added_metric(tmp_path):
    options = added(dict(type="BoxCounts"))
    scores = apis.train(CONFIGS / "detect.py", work_dir=tmp_path, cfg_options=options)
    rooms = ProceduralRoomBoxes(test_size=3, num_points=600, split="test")
    assert scores["true"] == len(rooms.all_boxes()) and scores["predicted"] > 0


def test_a_metric_that_the_protocol_cannot_feed_is_refused_before_training(tmp_path):
    with pytest.raises(PcsslError, match=r"needs the output 'boxes'.* offers label, logits"):
        apis.train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=added(mistakes("boxes")))
    assert not (tmp_path / "run").exists()


def test_small_errors_keep_their_digits_and_gain_by_falling():
    model, control = [0.00121, 0.00125, 0.00123], [0.00202, 0.00205, 0.00202]
    summary = summarize({"cost": model, "scratch/cost": control}, {"cost": LOWER})
    interval = stats.ttest_rel(control, model).confidence_interval()
    assert (summary["cost/gain/low"], summary["cost/gain/high"]) == pytest.approx(interval)
    (row,) = score_rows(summary, {"cost": LOWER})
    assert (row.value, row.control) == ("0.00123 ± 0.00002", "0.00203 ± 0.00002")
    assert row.gain == "+0.00080; 95% interval +0.00078 to +0.00082"


def test_a_key_has_the_kind_of_its_score_whatever_its_case_or_class_is_called():
    for key in ("chamfer/accuracy", "IoU/loss", "scratch/AP@0.25/error", "inliers"):
        assert kind_of(key, {"cost": LOWER}) == PERCENT
    for key in ("few/scratch/cost", "linear/untrained_cost", "cost/wall", "baseline/RMSE"):
        assert kind_of(key, {"cost": LOWER}) == LOWER


@pytest.mark.parametrize(
    ("count", "shift", "kind", "said"),
    [
        (40, -0.002, LOWER, "helped: MAE 0.00"),
        (40, 0.002, LOWER, "did harm"),
        (40, 0.002, ScoreKind(higher_is_better=True), "helped:"),
        (400, 0, LOWER, "no clear difference"),
        (5, -0.002, LOWER, "too few labels"),
        (1, -0.002, LOWER, "too few labels"),
    ],
)
def test_the_verdict_on_values_follows_their_direction(count, shift, kind, said):
    rng = np.random.default_rng(0)
    control = rng.uniform(0.005, 0.015, count)
    model = control + shift + rng.normal(0, 0.0005, count)
    assert said in verdict_on_values(model, control, "from scratch", "MAE", kind)
