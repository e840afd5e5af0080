"""Scans that are treated as very large ones give the results of small ones."""

import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import laspy
import numpy as np
import pytest
from processes import Command, on_ranks
from scenes import FOLDER
from support import assert_same_tensors, refusal, weights
from terrain import write_tile

from pcssl import apis, io
from pcssl.datasets.transforms import GroundWindow, ground_window
from pcssl.runtime.cache import empty_cache

pytestmark = pytest.mark.usefixtures("no_report")
WINDOW = {"preprocessing.0.side": 16, "preprocessing.0.tile_side": 32, "evaluation": None}


def train(site, name):
    options = FOLDER | WINDOW | {"by_device.cpu.points": 1000, "model.trees": 8}
    with empty_cache():
        data, work_dir = site / "one.laz", site / name
        apis.train(
            "semantic_segmentation/folder", data=data, work_dir=work_dir, cfg_options=options
        )
    return work_dir / "final.pth"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its `marked.laz` has noise, withheld points and colour."""
    folder = tmp_path_factory.mktemp("site")
    write_tile(folder / "one.laz", 0)
    write_tile(folder / "marked.laz", 1)
    scan = laspy.convert(laspy.read(folder / "marked.laz"), point_format_id=7)
    scan.classification[::50], scan.withheld[::70], scan.red = 7, 1, scan.intensity
    scan.write(folder / "marked.laz")
    train(folder, "run")
    return folder


def test_on_disk_training_ends_with_the_same_weights(site, on_disk):
    assert_same_tensors(weights(train(site, "on_disk")), weights(site / "run/final.pth"))


@pytest.mark.parametrize("command", ["predict", "process", "inspect"])
def test_on_disk_a_command_writes_the_same_bytes(site, tmp_path, request, command):
    def output(out):
        source = site / "marked.laz"
        if command == "inspect":
            with empty_cache():
                return str(apis.inspect(source))
        if command == "predict":
            apis.predict(site / "run/final.pth", source, out, probabilities=True, keep=6)
        else:
            apis.process(
                source, out, remove_outliers=True, low_pass=True, normals=True, voxel_size=1
            )
        return out.read_bytes()

    expected = output(tmp_path / "memory.laz")
    request.getfixturevalue("on_disk")
    assert output(tmp_path / "disk.laz") == expected


def test_features_in_blocks_are_those_of_the_whole_scan(tmp_path, monkeypatch):
    write_tile(tmp_path / "wide.laz", 0, count=40_000, side=200)
    cloud, window = io.read(tmp_path / "wide.laz"), GroundWindow(0.5, side=64, surface=True)
    whole = list(window.tiles(cloud))
    monkeypatch.setattr(ground_window, "BLOCK_POINTS", 8000)
    blocks = {tile.rows[0]: tile for tile in window.tiles(cloud)}
    assert len(blocks) == len(whole) > 30
    for tile in whole:
        np.testing.assert_equal(vars(blocks[tile.rows[0]].cloud), vars(tile.cloud))


def test_a_scan_that_would_fill_the_disk_is_refused_at_once(site, on_disk, monkeypatch, capsys):
    monkeypatch.setattr("pcssl.apis.files.sharing._MOST_POINTS_IN_WORKER", 100)
    monkeypatch.setattr("pcssl.runtime.spill.disk_usage", lambda _: SimpleNamespace(free=10**6))
    message = refusal(capsys, "process", site / "one.laz", site / "out.laz", "--normals")
    assert "8,000 points, needs about" in message and "PCSSL_CACHE" in message


@pytest.fixture(scope="module")
def tiles(site):
    """The quarters of `whole.laz`, whose points stand in their order."""
    write_tile(site / "whole.laz", 2)
    cloud = io.read(site / "whole.laz")
    parts = 2 * (cloud.points[:, 0] > 30) + (cloud.points[:, 1] > 30)
    io.write(site / "whole.laz", cloud.select(parts.argsort(kind="stable")))
    for number in range(4):
        io.write(site / f"tiles/{number}.laz", cloud.select(np.flatnonzero(parts == number)))
    return site / "tiles"


def test_tiles_that_lend_their_borders_are_labelled_as_the_whole_is(site, tiles):
    def confidence(source, **options):
        rows = apis.predict(site / "run/final.pth", source, **options).rows
        return np.concatenate([row.confidence for row in rows])

    whole = confidence(site / "whole.laz")
    apart, together = (np.abs(confidence(tiles, neighbors=n) - whole).mean() for n in (False, True))
    assert together < apart / 4


def killed_at_the_third_scan():
    import os

    from pcssl.apis.inferencers.segmentation import SegmentationInferencer as Inferencer

    predict = Inferencer.predict_file
    Inferencer.predict_file = lambda self, file, cloud: (
        os.kill(os.getpid(), signal.SIGKILL)
        if file.endswith("2.laz")
        else predict(self, file, cloud)
    )


def test_labelling_goes_on_after_a_kill_and_on_two_ranks(site, tiles, tmp_path):
    command = "predict", site / "run/final.pth", tiles, "--neighbors", "--out"
    apis.predict(site / "run/final.pth", tiles, tmp_path / "whole", neighbors=True)
    Command(*command, tmp_path / "resumed", before=killed_at_the_third_scan).wait(-9)
    shutil.move(tmp_path / "resumed/1.laz", tmp_path)
    assert "1 files are finished" in Command(*command, tmp_path / "resumed").wait()
    on_ranks(2, *command, tmp_path / "ranks")
    whole, resumed, ranks = (
        [path.read_bytes() for path in sorted(Path(tmp_path, name).iterdir())]
        for name in ("whole", "resumed", "ranks")
    )
    assert whole == resumed == ranks
