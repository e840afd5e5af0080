"""Transforms and dicts under keys of a model's config that the engine has never heard of."""

import multi_crop  # noqa: F401
import numpy as np
import pytest
import torch
from support import TINY

from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task, load_task
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

CROPS = TINY.with_stem("crops")


def test_they_are_overridden_trained_with_and_stored(tmp_path, no_report):
    options = {"model.local_views.1.0.count": 5, "model.temperatures.student": 0.3}
    apis.train(CROPS, work_dir=tmp_path, cfg_options=options)
    task = load_task(Checkpoint.load(tmp_path / "final.pth"), "final.pth", Task)
    batch, generator = PointBatch.from_dense(torch.rand(2, 48, 3)), BatchGenerator(0, [0, 1])
    views = (task.global_view, *task.local_views)
    assert [task.augment(batch, generator, view).sizes[0] for view in views] == [48, 16, 5]
    assert task.criterion.temperature == 0.3


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("local_views.0.0.type", "RandomBal", "No transform .* Did you mean 'RandomBall'"),
        ("local_views.0.0.hihg", 0.4, "RandomBall has no setting 'hihg'. Did you mean 'high'"),
        ("local_views.0.1.count", "many", "count must be a whole number"),
        ("local_views.2.0.count", 4, "no key model.local_views.2"),
        ("local_view.0.0.low", 0.1, "cannot be set alone|Did you mean 'local_views'"),
        ("global_view", [dict(type="SamplePoints", count=4)], "global_view must be an? Augm"),
        ("global_view", dict(type="RandomScale"), "global_view must be a list of dicts"),
        ("temperature.student", 0.3, "Did you mean 'temperatures'"),
        ("temperatures.student", "warm", "temperatures must be a dict of numbers"),
        ("backbone.type", "PointNett", "No model .* Did you mean 'PointNet'"),
    ],
)
def test_their_faults_are_refused(tmp_path, key, value, message):
    with pytest.raises(PcsslError, match=message):
        apis.train(CROPS, work_dir=tmp_path / "run", cfg_options={f"model.{key}": value})
    assert not (tmp_path / "run").exists()


def test_keeping_the_size_drops_scaling_under_any_key(tmp_path):
    for number in range(12):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        np.save(folder / f"{number}.npy", np.random.default_rng(number).random((48, 3)))
    options = {
        "dataset": dict(type="FolderDataset", root=str(tmp_path)),
        "preprocessing": [],
        "auto": dict(keep_size=True),
        "model.local_views.1": [dict(type="RandomScale"), dict(type="RandomShift")],
    }
    model = apis.load_config(CROPS, cfg_options=options).model
    assert (model.global_view, model.local_views[1]) == ([], [dict(type="RandomShift")])
