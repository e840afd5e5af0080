"""Boxes as labelling tools save them."""

import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from shapes import sphere

from pcssl import io
from pcssl.datasets import BoxFolder
from pcssl.errors import PcsslError
from pcssl.io.box_files import read_box_file


def xyz(*values):
    return dict(zip("xyz", values, strict=True))


def labelcloud(*yaws):
    size = dict(length=4, width=2, height=1)
    box = dict(name="car", centroid=xyz(1, 2, 3), dimensions=size)
    return dict(filename="a.ply", objects=[box | dict(rotations=xyz(0, 0, yaw)) for yaw in yaws])


def labelcloud_corners(yaw):
    signs = [(-1, -1), (-1, 1), (1, 1), (1, -1)]
    plan = [complex(2 * x, y) * np.exp(1j * yaw) + (1 + 2j) for x, y in signs]
    corners = [[point.real, point.imag, z] for z in (2.5, 3.5) for point in plan]
    return dict(filename="a.ply", objects=[dict(name="car", vertices=corners)])


def sustech(yaw):
    psr = dict(position=xyz(1, 2, 3), scale=xyz(4, 2, 1), rotation=xyz(0.05, 0, yaw))
    return [dict(psr=psr, obj_type="car", obj_id="8")]


@pytest.mark.parametrize(
    ("contents", "folders"),
    [
        (labelcloud(360 - math.degrees(1)), ("labels", "pointclouds")),
        (labelcloud(-1), (".", ".")),
        (labelcloud_corners(-1), ("labels", "pointclouds")),
        (sustech(4 * math.pi - 1), ("drive/label", "drive/lidar")),
    ],
)
def test_the_labelling_tools_files_are_read_where_they_save_them(tmp_path, contents, folders):
    io.write(tmp_path / folders[1] / "a.ply", 0.4 * sphere(300) + [1, 2, 3])
    (tmp_path / folders[0]).mkdir(exist_ok=True)
    (tmp_path / folders[0] / "a.json").write_text(json.dumps(contents, indent="\t"))
    (tmp_path / folders[0] / "_classes.json").write_text('{"classes": []}')
    dataset = BoxFolder(root=tmp_path, test_share=0)
    assert dataset.classes == ["car"]
    assert_allclose(dataset.scene(0).boxes.values, [[1, 2, 3, 4, 2, 1, -1]], atol=1e-6)


def test_labelclouds_unit_of_angles_comes_from_its_folder_or_is_asked_for(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(labelcloud(2)))
    with pytest.raises(PcsslError, match="degrees or radians"):
        read_box_file(path)
    (tmp_path / "b.json").write_text(json.dumps(labelcloud(0, 90)))
    assert read_box_file(path)[0].values[6] == pytest.approx(math.radians(2))
    (tmp_path / "_classes.json").write_text('{"format": "centroid_rel"}')
    assert read_box_file(path)[0].values[6] == 2
    path.write_text(json.dumps(labelcloud()))
    assert read_box_file(path) == []
