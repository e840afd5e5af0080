"""`train`, `test` and `convert` replace none of a user's files."""

import shutil

import pytest
from support import PLAIN, TINY

from pcssl import apis
from pcssl.errors import PcsslError

pytestmark = pytest.mark.usefixtures("no_report")
RESULTS = ("final.pth", "metrics.json", "report.html")
OTHERS = ("config.py", "run.json", "split.csv", "run.log", "stage1/final.pth", ".lock", "a.partial")


@pytest.mark.parametrize("name", RESULTS + OTHERS)
def test_a_folder_with_a_file_of_the_users_is_refused_and_left_as_it_is(tiny_run, tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text('{"mine": 1}')
    for command in (
        lambda: apis.train(TINY, work_dir=tmp_path),
        lambda: apis.train(TINY, work_dir=tmp_path, resume=True),
        lambda: apis.test(TINY, tiny_run / "final.pth", work_dir=tmp_path),
    ):
        with pytest.raises(PcsslError, match=r"never overwritten|not the record of a pcssl run"):
            command()
        assert [entry for entry in tmp_path.rglob("*") if entry.is_file()] == [path]
        assert path.read_text() == '{"mine": 1}'


@pytest.mark.parametrize("name", RESULTS)
def test_resuming_leaves_an_edited_result_and_writes_a_missing_one(tiny_run, tmp_path, name):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    missing = run / ("final.pth" if name == "metrics.json" else "metrics.json")
    missing.unlink()
    (run / name).write_text("mine")
    apis.train(TINY, resume=run)
    assert (run / name).read_text() == "mine"
    assert missing.read_bytes() == (tiny_run / missing.name).read_bytes()


def test_results_are_not_left_to_stand_for_a_stage_that_is_trained_again(tmp_path):
    apis.train(PLAIN, work_dir=tmp_path)
    (tmp_path / "main/final.pth").unlink()
    with pytest.raises(PcsslError, match=r"would replace its final\.pth, metrics\.json"):
        apis.train(PLAIN, resume=tmp_path)


def test_convert_replaces_neither_a_file_nor_a_link(tmp_path):
    (tmp_path / "file.pth").write_text("mine")
    (tmp_path / "link.pth").symlink_to("on_a_disk_that_is_not_mounted.pth")
    for name in ("file.pth", "link.pth"):
        with pytest.raises(PcsslError, match="never overwritten"):
            apis.convert(tmp_path / "theirs.pth", tmp_path / name)
