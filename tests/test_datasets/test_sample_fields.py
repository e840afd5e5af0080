import numpy as np
import pytest
import torch

from pcssl.datasets.base import Listing, PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.subsets import limited, stratified_fraction
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointCloud


class Numbered(PointDataset):
    """Cloud i has the id i, the target i / 2, the sensor 3 i, and points whose `age` is i."""

    def __init__(self, shift=0.0, **inherited):
        self.shift = shift
        super().__init__(**inherited)

    def list_split(self, split):
        rows = np.arange(20)
        targets = rows / 2 + self.shift * (rows == 7)
        return Listing([str(row) for row in rows], targets=targets, fields={"sensor": 3 * rows})

    def read(self, row):
        return PointCloud(np.random.default_rng(row).random((16, 3)), {"age": np.full(16, row)})


def assert_belong_together(batch):
    numbers = torch.tensor([int(name) for name in batch.ids])
    assert batch.targets.dtype == torch.float32 and torch.equal(batch.targets, numbers / 2)
    assert batch.fields["sensor"].dtype == torch.int64
    assert torch.equal(batch.fields["sensor"], 3 * numbers)
    assert torch.equal(batch.channels["age"][:, 0], batch.per_point(numbers).float())


@pytest.mark.parametrize("split", ["train", "fit", "val"])
def test_targets_and_fields_stay_with_their_clouds(split):
    dataset = limited(stratified_fraction(Numbered(split=split), 0.8, seed=1), 3)
    batch = collate(list(dataset))
    assert dataset.has_labels and len(batch) == 3
    assert_belong_together(batch)
    assert_belong_together(batch.select([2, 0]))
    rotate = TRANSFORMS.build(dict(type="RandomRotate"))
    assert_belong_together(rotate(batch, BatchGenerator(0, [0, 1, 2], step=0)))
    moved = batch.to("meta")
    assert moved.targets.is_meta and moved.fields["sensor"].is_meta


def test_targets_are_hidden_with_the_labels_and_fields_are_not():
    batch = collate(list(Numbered())).without_labels()
    assert batch.targets is None and batch.fields.keys() == {"sensor"}


def test_a_changed_target_changes_the_checksum_of_its_sample_alone():
    before, after = np.array(Numbered().checksums()), np.array(Numbered(shift=1e-9).checksums())
    assert np.flatnonzero(before != after).tolist() == [7]
