"""A scene's result depends neither on the threads that cut it nor on the batches of its tiles."""

from threading import get_ident

import numpy as np
import pytest
import torch
from terrain import tile

from pcssl.datasets.transforms import GroundWindow
from pcssl.models import tiling
from pcssl.models.backbones import SparseUNet
from pcssl.runtime.devices import default_device
from pcssl.runtime.randomness import torch_seed
from pcssl.structures import PointBatch, PointCloud


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_threads_prepare_and_cut_the_same_tiles(threads):
    def tiles(count):
        threads(count)
        return list(GroundWindow(0.7, side=24, surface=True).tiles(PointCloud(tile(0)[0])))

    alone = tiles(1)
    assert len(alone) > 5
    for one, other in zip(alone, tiles(3), strict=True):
        np.testing.assert_equal(one[1:], other[1:])
        np.testing.assert_equal(vars(one.cloud), vars(other.cloud))


def test_on_a_gpu_or_a_cpu_tiles_in_batches_give_the_values_of_each_alone(monkeypatch):
    with torch_seed(0):
        network = SparseUNet(voxel_size=0.7, widths=(16, 16), depths=(1, 1))
    device, sizes = default_device(), []
    network.to(device).eval()

    def model(batch):
        sizes.append(len(batch))
        output = network(batch)
        return output.levels[0].features[output.point_map]

    def values(count):
        monkeypatch.setattr(tiling, "_points_at_once", lambda device: count)
        return tiling.at_points(model, cloud, GroundWindow(0.7, side=24, features=False), device)

    cloud = PointCloud(tile(0)[0])
    alone = values(1)
    assert set(sizes) == {1}
    np.testing.assert_allclose(values(len(cloud) // 2), alone, atol=1e-5)
    assert max(sizes) > 2


def test_threads_give_the_values_of_one_and_a_gpu_stays_with_its_thread(threads, monkeypatch):
    cloud, window, seen = PointCloud(tile(0)[0]), GroundWindow(0.7, side=24), set()
    monkeypatch.setattr(tiling, "_points_at_once", lambda device: 1)
    monkeypatch.setattr(tiling, "_input", lambda tile, _: PointBatch.from_clouds([tile.cloud]))

    def values(device):
        def model(batch):
            seen.add(get_ident())
            return batch.channels["shape_features"]

        return tiling.at_points(model, cloud, window, torch.device(device))

    alone = values("cpu")
    threads(3)
    np.testing.assert_equal(values("cuda"), alone)
    assert seen == {get_ident()}
    np.testing.assert_equal(values("cpu"), alone)
    assert len(seen) > 1 and torch.get_num_threads() == 3
