"""Any numeric field of a scan as a backbone's input."""

import laspy
import numpy as np
import pytest
from scenes import FOLDER, room

import pcssl
from pcssl import apis, io
from pcssl.datasets import SceneFolder
from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

SEGMENT = "semantic_segmentation/folder"


def write_scan(path, row, **fields):
    points, codes = room(row)
    path.parent.mkdir(exist_ok=True)
    io.write(path, PointCloud(points, {"classification": codes, **fields}))
    return path


@pytest.mark.parametrize(
    "names",
    [
        ("ReturnNumber", "NumberOfReturns"),
        ("scalar_Return_Number", "scalar_Number_Of_Returns"),
        ("return_num", "num_returns"),
    ],
)
def test_returns_are_read_under_their_las_names(tmp_path, names):
    returns = 1 + np.arange(1500) % 3, np.full(1500, 3)
    write_scan(tmp_path / "a.ply", 0, **dict(zip(names, returns, strict=True)), echo=returns[0])
    fields = SceneFolder(tmp_path, test_share=0).scene(0).fields
    assert fields.keys() == {"label", "return_number", "number_of_returns"}
    assert np.array_equal([fields["return_number"], fields["number_of_returns"]], returns)


@pytest.mark.usefixtures("no_report")
def test_a_named_field_is_an_input_of_every_command(tmp_path):
    echo = np.linspace(1, 2, 1500)
    for row in range(2):
        scan = write_scan(tmp_path / f"data/{row}.las", row, echo=echo)
    options = FOLDER | {"model.backbone.channels": {"echo": 1, "number_of_returns": 1}}
    metrics = apis.train(SEGMENT, data=scan.parent, work_dir=tmp_path / "run", cfg_options=options)
    final = tmp_path / "run/final.pth"
    assert apis.test(SEGMENT, final, data=scan.parent, work_dir=tmp_path / "test") == metrics
    assert len(apis.predict(final, scan).rows[0].labels) == 1500
    changed = laspy.read(scan)
    changed.echo = echo[::-1]
    changed.write(tmp_path / "changed.las")
    first, second = pcssl.load_encoder(final).embed([scan, tmp_path / "changed.las"])
    assert not np.allclose(first, second)
    with pytest.raises(PcsslError, match=r"lacks .*'echo'"):
        apis.predict(final, write_scan(tmp_path / "plain.las", 0))


@pytest.mark.parametrize("name", ["label", "classification", "Classification"])
def test_the_labels_are_never_an_input(tmp_path, name):
    write_scan(tmp_path / "a.las", 0)
    with pytest.raises(PcsslError, match="holds the labels, so it cannot also be an input"):
        SceneFolder(tmp_path, channels=[name])
