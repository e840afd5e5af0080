"""The best epoch is the best in the metric's own direction."""

import math

import pytest
from support import CLASSIFY, assert_same_tensors, weights

from pcssl import apis
from pcssl.errors import PcsslError
from pcssl.evaluation import Scores, SupervisedProtocol
from pcssl.evaluation.metrics.direction import usual_direction
from pcssl.evaluation.protocols.classification import ClassificationProtocol
from pcssl.registry import PROTOCOLS

pytestmark = pytest.mark.usefixtures("no_report")
OPTIONS = {"evaluation.select_on": "val", "splits.train": "fit", "dataset.train_size": 60}
OPTIONS |= {"evaluation.best_on_test": True, "train_cfg.max_epochs": 4}
OPTIONS |= {"train_dataloader.batch_size": 48}
CURVE = [math.nan, 1.0, 9.0, 5.0]


@pytest.mark.parametrize(
    ("key", "declared", "best"),
    [("RMSE", None, 1.0), ("accuracy", None, 9.0), ("cost", False, 1.0), ("error", True, 9.0)],
)
def test_the_best_epoch_is_kept_and_reported(tmp_path, monkeypatch, key, declared, best):
    states, curves = [], {"val": iter(CURVE), "test": iter([*CURVE, 0.0])}

    def measure(protocol, task, classes, dataset):
        if dataset.split == "val":
            states.append({name: value.clone() for name, value in task.state_dict().items()})
        return Scores({key: next(curves[dataset.split])})

    monkeypatch.setattr(ClassificationProtocol, "measure", measure)
    monkeypatch.setattr(ClassificationProtocol, "main_key", key)
    monkeypatch.setattr(ClassificationProtocol, "higher_is_better", declared)
    metrics = apis.train(CLASSIFY, work_dir=tmp_path, cfg_options=OPTIONS)
    assert metrics[f"best_epoch_on_test/{key}"] == best
    assert_same_tensors(weights(tmp_path / "final.pth"), states[CURVE.index(best)])


def test_an_unknown_direction_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(ClassificationProtocol, "main_key", "cost")
    with pytest.raises(PcsslError, match="Set higher_is_better"):
        apis.train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=OPTIONS)
    assert not (tmp_path / "run").exists()


def test_the_shipped_metrics_and_common_errors_have_their_directions():
    protocols = [
        protocol
        for protocol in PROTOCOLS.module_dict.values()
        if issubclass(protocol, SupervisedProtocol)
    ]
    directions = {protocol.main_key: usual_direction(protocol.main_key) for protocol in protocols}
    assert directions.pop("MAE") is False and set(directions.values()) == {True}
    assert {usual_direction(key) for key in ("MAE", "val_loss", "chamfer_distance")} == {False}
    assert usual_direction("iou_loss") is None
