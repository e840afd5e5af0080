"""Finding the clouds in a folder."""

import os

import numpy as np

from pcssl import io
from pcssl.io.finding import find_clouds


def test_linked_folders_are_entered_once_and_by_their_splits_name(tmp_path):
    for number in range(4):
        io.write(tmp_path / f"data/d{number}/a.ply", np.eye(3))
        for other in range(4):
            os.symlink(f"../d{other}", tmp_path / f"data/d{number}/to{other}")
    io.write(tmp_path / "outside/b.ply", np.eye(3))
    for name, target in (("a", "d3"), ("far", "../outside"), ("same", "../outside")):
        os.symlink(target, tmp_path / "data" / name)
    expected = [f"d{number}/a.ply" for number in range(4)]
    assert find_clouds(tmp_path / "data").clouds == [*expected, "far/b.ply"]
    (tmp_path / "data/train").mkdir()
    os.symlink("../far", tmp_path / "data/train/cups")
    assert find_clouds(tmp_path / "data").clouds == [*expected, "train/cups/b.ply"]
