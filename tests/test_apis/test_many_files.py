"""Many files on several cores and ranks, and after an interruption."""

import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import Command, on_ranks
from scans import save_classifier, write_classes
from terrain import tile

from pcssl import apis, io
from pcssl.apis.files.journal import Journal
from pcssl.models.input_pipeline import ObjectPipeline
from pcssl.runtime import files

COMMANDS = {
    "predict": "predict m.pth new --out {}/labels.csv --probabilities",
    "embed": "embed m.pth new --out {}/vectors.npz",
    "process": "process new {} --normals",
}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path))
    write_classes(Path("new"), 8)
    save_classifier(Path("m.pth"))


def in_small_batches():
    ObjectPipeline.files_at_once = lambda pipeline, device: 3


def killed_half_way():
    in_small_batches()
    add, count = Journal.add, []

    def add_then_die(journal, records):
        add(journal, records)
        count.extend(records)
        if len(count) >= 12:
            with journal._log.open("a") as stream:
                stream.write('["cut sh')
            os.kill(os.getpid(), signal.SIGKILL)

    Journal.add = add_then_die


def run(name, out, code=0, before=in_small_batches):
    return Command(*COMMANDS[name].format(out).split(), before=before).wait(code)


def contents(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return [
        [array.tolist() for array in np.load(path).values()]
        if path.suffix == ".npz"
        else (path.name, path.read_bytes())
        for path in paths
    ]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_killed_run_and_two_ranks_give_the_output_of_one_process(name):
    run(name, "whole")
    run(name, "resumed", -signal.SIGKILL, killed_half_way)
    assert "12 files are finished" in run(name, "resumed")
    on_ranks(2, *COMMANDS[name].format("ranks").split(), before=in_small_batches)
    assert contents("whole") == contents("resumed") == contents("ranks") != []
    assert not list(Path("unfinished").iterdir())


def test_what_has_changed_since_the_interruption_is_done_again():
    run("predict", "out", -signal.SIGKILL, killed_half_way)
    first = min(Path("new").glob("*/*.ply"))
    io.write(first, io.read(first).points[:, ::-1])
    assert "11 files are finished" in run("predict", "out")
    run("predict", "out", -signal.SIGKILL, killed_half_way)
    save_classifier(Path("m.pth"), seed=1)
    assert "finished" not in run("predict", "out")


@pytest.mark.parametrize("suffix", [".ply", ".csv"])
def test_a_kill_at_the_moment_of_renaming_leaves_an_output_that_may_be_replaced(suffix):
    source = min(Path("new").glob("*/*.ply"))
    Command("process", source, f"a{suffix}", "--normals", before=killed_on_renaming).wait(-9)
    Path(f".a{suffix}.{'0' * 32}.partial").touch()
    apis.process(source, f"a{suffix}", remove_outliers=True)
    assert not list(Path().glob(files.PARTIAL_FILES))


def killed_on_renaming():
    replace = Path.replace

    def replace_then_die(path, target):
        replace(path, target)
        if target.stem == "a":
            os.kill(os.getpid(), signal.SIGKILL)

    Path.replace = replace_then_die


def test_workers_give_the_results_of_one_core(monkeypatch):
    monkeypatch.setattr(ObjectPipeline, "files_at_once", lambda pipeline, device: 3)
    Path("new/rod/0.ply").touch()
    process = partial(apis.process, "new", normals=True, skip_bad=True)
    alone = apis.embed("m.pth", "new", skip_bad=True), process("alone")
    torch.set_num_threads(2)
    try:
        vectors, written = apis.embed("m.pth", "new", skip_bad=True), process("shared")
    finally:
        torch.set_num_threads(1)
    assert (vectors.embeddings == alone[0].embeddings).all() and vectors.bad == alone[0].bad != {}
    assert contents("alone") == contents("shared") and written.bad == alone[1].bad


def test_tiles_that_lend_their_borders_are_filtered_as_the_whole_is():
    points = tile(0, 12_000)[0]
    parts = 2 * (points[:, 0] > 30) + (points[:, 1] > 30)
    for number in range(4):
        io.write(f"tiles/{number}.ply", points[parts == number])
    io.write("whole.ply", points[parts.argsort(kind="stable")])

    def normals(source, out, **options):
        rows = apis.process(source, out, normals=True, orient=False, **options).rows
        return np.concatenate([io.read(row.written).fields["normal"] for row in rows])

    whole = normals("whole.ply", "normals.ply")
    assert np.abs(normals("tiles", "apart") - whole).max() > 0.01
    np.testing.assert_allclose(normals("tiles", "together", neighbors=True), whole, atol=1e-6)
