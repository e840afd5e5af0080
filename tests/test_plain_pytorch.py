"""The parts work without the engine, as docs/plain-pytorch.md shows."""

import re

import pytest
import torch
from support import ROOT
from torch.utils.data import DataLoader

from pcssl.datasets import ProceduralRoomBoxes, ProceduralShapes, SeededSampler, collate
from pcssl.datasets.transforms import Compose, RandomRotate
from pcssl.structures import PointBatch


def test_the_code_of_the_page_runs_and_learns():
    page = (ROOT / "docs/plain-pytorch.md").read_text("utf-8")
    names = {}
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), names)
    assert sum(names["losses"][-3:]) < 0.8 * sum(names["losses"][:3])
    assert any(weight.grad is not None for weight in names["task"].backbone.parameters())


def test_the_sampler_draws_anew_each_epoch_and_alike_in_workers():
    dataset = ProceduralShapes(train_size=12, preprocessing=[dict(type="SamplePoints", count=8)])

    def epochs(workers):
        sampler = SeededSampler(dataset, seed=1)
        loader = DataLoader(dataset, 12, sampler=sampler, collate_fn=collate, num_workers=workers)
        return [batch for _ in range(2) for batch in loader]

    first, second = epochs(0)
    assert first.indices != second.indices and sorted(first.indices) == list(range(12))
    assert not first.dense()[0].equal(second.dense()[second.indices.index(first.indices[0])])
    assert all(a.coords.equal(b.coords) for a, b in zip((first, second), epochs(1), strict=True))


def test_scenes_of_any_size_keep_their_boxes_through_a_plain_loader():
    dataset = ProceduralRoomBoxes(
        train_size=2, preprocessing=[dict(type="SceneWindow", voxel_size=0.2, side=64)]
    )
    (batch,) = DataLoader(dataset, 2, sampler=SeededSampler(dataset), collate_fn=collate)
    view = Compose([RandomRotate()])(batch)
    assert view.sizes == batch.sizes and not view.coords.equal(batch.coords)
    assert len(view.boxes[0]) == len(batch.boxes[0]) > 0
    assert not view.boxes[0].yaws.equal(batch.boxes[0].yaws)


@pytest.mark.parametrize("step", [RandomRotate(), dict(type="RandomRotate")])
def test_compose_follows_torchs_seed(step):
    batch, augment = PointBatch.from_dense(torch.rand(2, 5, 3)), Compose([step])
    views = []
    for _ in range(2):
        torch.manual_seed(0)
        views += [augment(batch).coords, augment(batch).coords]
    assert views[0].equal(views[2]) and not views[0].equal(views[1])
