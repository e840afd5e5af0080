"""A command replaces only its own earlier output."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scans import save_classifier, write_classes
from shapes import sphere
from support import refusal

from pcssl import apis, io
from pcssl.cli import main
from pcssl.errors import PcsslError

MARKED = (".ply", ".pcd", ".las", ".laz", ".npz", ".html", ".onnx")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))


def run(command):
    return main(command.split())


def assert_refused(capsys, command, path, words):
    before = Path(path).read_bytes()
    message = refusal(capsys, *command.split())
    assert words in message and "--overwrite" in message and path in message
    assert Path(path).read_bytes() == before


def assert_only_its_own_output_is_replaced(capsys, command, out):
    Path(out).write_text("file,label\na.ply,mine\n")
    assert_refused(capsys, command, out, "already exists")
    assert run(f"{command} --overwrite") == 0 and run(command) == 0
    written = Path(out).read_bytes()
    Path(out).write_bytes(written[:-2] + bytes([written[-2] ^ 1]) + written[-1:])
    assert_refused(capsys, command, out, "has been changed")
    Path(out).write_bytes(written)
    shutil.rmtree("cache", ignore_errors=True)
    if Path(out).suffix in MARKED:
        assert run(command) == 0
    else:
        assert_refused(capsys, command, out, "no record")


@pytest.mark.parametrize("suffix", io.WRITABLE)
@pytest.mark.parametrize("converts", [False, True])
def test_process_replaces_a_cloud_only_if_it_made_it_from_the_same_input(capsys, suffix, converts):
    a, b = (f"{name}{'.npz' if converts else suffix}" for name in "ab")
    for path, count in ((a, 60), (b, 70)):
        np.savez(path, points=sphere(count)) if converts else io.write(path, sphere(count))
    out = f"out{suffix}"
    assert run(f"process {a} {out} --normals") == 0 == run(f"process {a} {out} --downsample 9")
    assert len(io.read(out)) == 9
    assert_refused(capsys, f"process {b} {out} --normals", out, f"was not made from {b}")
    shutil.copy(b, a)  # another scan under the first one's name
    assert_refused(capsys, f"process {a} {out} --normals", out, f"was not made from {a}")
    assert_only_its_own_output_is_replaced(capsys, f"process {a} {out} --normals", out)


@pytest.mark.parametrize(
    ("command", "out"),
    [
        ("predict m.pth new --out", "labels.csv"),
        ("embed m.pth new --out", "x.npz"),
        ("inspect new --out", "x.html"),
        ("search e.npz new/rod/rod0.ply --checkpoint m.pth --picture", "x.png"),
        ("process new/rod/rod0.ply a.ply --normals --picture", "x.png"),
    ],
)
def test_every_command_spares_the_users_files(capsys, command, out):
    write_classes(Path("new"), 1)
    apis.embed(save_classifier(Path("m.pth")), "new", "e.npz")
    assert_only_its_own_output_is_replaced(capsys, f"{command} {out}", out)


def test_export_spares_another_model_and_replaces_its_own(capsys):
    save_classifier(Path("m.pth"), dict(type="PointNet"))
    Path("m.onnx").write_bytes(b"a model from elsewhere")
    assert_refused(capsys, "export m.pth m.onnx", "m.onnx", "no record")
    assert run("export m.pth m.onnx --overwrite") == 0 == run("export m.pth m.onnx")


def test_a_mark_does_not_travel_into_a_later_file_and_protects_no_input(capsys):
    io.write("a.laz", sphere(60))
    assert run("process a.laz b.laz --normals") == 0 == run("process b.laz c.laz --normals")
    assert Path("c.laz").read_bytes().count(b"sha256") == 1
    assert_refused(capsys, "process a.laz c.laz --normals", "c.laz", "was not made from")
    io.write("d.laz", io.read("b.laz"))
    assert_refused(capsys, "process a.laz d.laz --normals", "d.laz", "no record")
    Path("b.laz").chmod(0o444)
    assert_refused(capsys, "process a.laz b.laz --normals", "b.laz", "write-protected")
    assert "never overwritten" in refusal(
        capsys, *["process", "c.laz", "c.laz", "--normals", "--overwrite"]
    )


def test_a_folder_is_refused_before_any_file_of_it_is_written(capsys):
    for name in "abc":
        io.write(f"in/{name}.ply", sphere(30))
    for name in "bc":
        io.write(f"out/{name}.ply", sphere(40))
    assert_refused(capsys, "process in out --normals", "out/b.ply", "2 outputs")
    assert not Path("out/a.ply").exists()


def test_a_file_that_appears_during_the_work_is_spared(monkeypatch):
    io.write("a.ply", sphere(30))

    def normals(points, k):
        Path("b.ply").write_text("mine")
        return points

    monkeypatch.setattr("pcssl.ops.oriented_normals", normals)
    with pytest.raises(PcsslError, match="already exists"):
        apis.process("a.ply", "b.ply", normals=True)
    assert Path("b.ply").read_text() == "mine"


def test_long_names_work_up_to_the_file_systems_limit():
    longest = "é" * 125 + "a.csv"
    io.write(f"in/{longest}", sphere(30))
    for _ in range(2):
        assert len(io.read(apis.process("in", "out", normals=True).rows[0].written)) == 30
    with pytest.raises(PcsslError, match="Shorten it"):
        apis.process(f"in/{longest}", f"x{longest}", normals=True)
    with pytest.raises(PcsslError, match="too long"):
        apis.process(f"in/x{longest}", "a.ply", normals=True)


def test_an_unusable_cache_does_not_stop_a_command():
    Path("cache").write_text("a file, in which no folder can be made")
    io.write("a.csv", sphere(30))
    assert run("process a.csv b.csv --normals") == 0 and "normal" in io.read("b.csv").fields
