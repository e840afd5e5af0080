import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scans import rows, save_classifier, shape, write_classes, write_shapes
from scipy.spatial.distance import cdist
from support import SMALL_BACKBONE, refusal

import pcssl
from pcssl import apis, io
from pcssl.cli import main
from pcssl.errors import PcsslError
from pcssl.models.input_pipeline import ObjectPipeline
from pcssl.structures import PointCloud


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classes(Path("new"), 3)
    save_classifier(Path("m.pth"))


def run(command):
    return main(command.split())


def test_files_in_batches_keep_their_rows_beside_a_bad_one(monkeypatch):
    Path("new/rod/0.ply").touch()
    alone = apis.predict("m.pth", "new", skip_bad=True), apis.embed("m.pth", "new", skip_bad=True)
    monkeypatch.setattr(ObjectPipeline, "files_at_once", lambda pipeline, device: 4)
    rows, vectors = (call("m.pth", "new", skip_bad=True) for call in (apis.predict, apis.embed))
    assert [row[:2] for row in rows.rows] == [row[:2] for row in alone[0].rows]
    assert vectors.ids == alone[1].ids and list(vectors.bad) == list(rows.bad) == ["new/rod/0.ply"]
    np.testing.assert_allclose(vectors.embeddings, alone[1].embeddings, atol=1e-5)
    with pytest.raises(PcsslError, match="1 of the 1 files"):
        apis.embed("m.pth", "new/rod/0.ply")


def test_on_a_gpu_or_a_cpu_a_file_has_one_answer_whatever_comes_with_it():
    together, vectors = apis.predict("m.pth", "new"), apis.embed("m.pth", "new")
    assert [row.file for row in together.rows] == vectors.ids and len(vectors.ids) == 9
    for place in (0, 4, 8):
        assert apis.predict("m.pth", vectors.ids[place]).rows == [together.rows[place]]
        assert (
            apis.embed("m.pth", vectors.ids[place]).embeddings == vectors.embeddings[place]
        ).all()
    in_python = pcssl.load_encoder("m.pth").embed(vectors.ids)
    np.testing.assert_allclose(vectors.embeddings, in_python, atol=1e-5)
    assert (apis.embed("m.pth", vectors.ids[::-1]).embeddings[::-1] == vectors.embeddings).all()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz", ".npy", ".csv"])
def test_a_cloud_moved_by_five_million_metres_keeps_its_prediction(suffix):
    points = 0.2 * shape("rod", np.random.default_rng(1), 300)
    files = [f"near{suffix}", f"far{suffix}"]
    io.write(files[0], points)
    io.write(files[1], points + 5e6)
    assert np.abs(io.read(files[1]).points - 5e6 - points).max() < 1e-6
    near, far = apis.predict("m.pth", files).rows
    assert near.label == far.label and near.score == pytest.approx(far.score, abs=2e-4)
    np.testing.assert_allclose(*apis.embed("m.pth", files).embeddings, atol=1e-4)


@pytest.mark.parametrize(("command", "out"), [("predict", "x.csv"), ("embed", "x.npz")])
def test_good_rows_are_kept_and_bad_files_named(command, out, capsys):
    Path("new/empty.ply").touch()
    Path("new/rod/cut.las").write_bytes(b"LASF")
    np.save("new/huge.npy", np.full((5, 3), 1e200))
    np.savez("new/zip.npz", points=np.eye(3))
    stored = Path("new/zip.npz").read_bytes()
    version = stored.index(b"PK\1\2") + 6
    Path("new/zip.npz").write_bytes(stored[:version] + b"\xc8" + stored[version + 1 :])
    Path("none").mkdir()
    assert run(f"{command} m.pth new none absent.ply --out {out}") == 1
    said = capsys.readouterr().err
    assert all(name in said for name in ("empty.ply", "cut.las", "huge.npy", "zip.npz", "absent"))
    kept = [row["file"] for row in rows(Path(out))] if command == "predict" else np.load(out)["ids"]
    assert len(kept) == 9 and kept[0] == "new/ball/ball0.ply"
    with pytest.raises(apis.BadFilesError) as raised:
        getattr(apis, command)("m.pth", "new")
    assert raised.value.result.bad == getattr(apis, command)("m.pth", "new", skip_bad=True).bad
    before = Path(out).read_bytes()
    assert run(f"{command} m.pth absent.ply --out {out}") == 1 and Path(out).read_bytes() == before


def test_a_file_without_the_models_channels_is_a_bad_file():
    save_classifier(Path("rgb.pth"), SMALL_BACKBONE | dict(channels=dict(color=3)))
    io.write("rgb.ply", PointCloud(np.eye(3), {"color": np.eye(3, dtype=np.float32)}))
    found = apis.predict("rgb.pth", ["rgb.ply", "new/rod/rod0.ply"], skip_bad=True)
    assert [row.file for row in found.rows] == ["rgb.ply"]
    assert "'color'" in found.bad["new/rod/rod0.ply"]


def test_no_output_overwrites_an_input_but_it_may_lie_among_them(capsys):
    io.write("new/scan.csv", np.eye(3))
    np.savez("new/scan.npz", points=np.eye(3))
    Path("new/labels.csv").write_text("file,label\nscan.csv,a\n")
    os.link("new/scan.csv", "alias.csv")
    shutil.copy("m.pth", "m.onnx")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for command in (
        "predict m.pth new --out new/scan.csv",
        "predict m.pth new --out alias.csv",
        "predict m.pth new --out new/labels.csv",
        "predict m.pth new --out m.pth",
        "embed m.pth new --out new/rod/../scan.npz",
        "export m.onnx m.onnx",
        "inspect new --out new/scan.csv",
        "search new/scan.npz new/scan.csv --checkpoint m.pth --picture m.pth",
    ):
        assert "never overwritten" in refusal(capsys, *command.split())
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}
    for _ in range(2):
        assert (
            run("predict m.pth new --out new/x.csv") == run("embed m.pth new --out new/x.npz") == 0
        )
    assert len(rows(Path("new/x.csv"))) == len(np.load("new/x.npz")["ids"]) == 11


def test_names_stay_text_in_a_spreadsheet_and_a_page():
    save_classifier(Path("odd.pth"), classes=("=1+1", "@x"))
    names = ["=cmd.ply", 'a,"b"\r=c.ply', "<b>$\\x$ 点 é.ply", os.fsdecode(b"caf\xe9.ply")]
    for name in names:
        io.write(name, np.eye(3))
        io.write(f"odd/<script>/{name}", np.eye(3))
    assert main(["predict", "odd.pth", *names, "--out", "x.csv"]) == 0
    found = rows(Path("x.csv"))
    assert [row["file"] for row in found] == ["'=cmd.ply", *names[1:3], "caf\\udce9.ply"]
    assert {row["label"] for row in found} <= {"'=1+1", "'@x"}
    assert run("inspect odd") == 0
    page = Path("inspect.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page


def test_search_ranks_by_cosine_and_draws(capsys, monkeypatch):
    assert run("embed m.pth new --out x.npz") == 0
    archive = np.load("x.npz")
    assert archive.files == ["embeddings", "ids"] and archive["embeddings"].dtype == np.float32
    distances = cdist(archive["embeddings"][[7]], archive["embeddings"], "cosine")[0]
    capsys.readouterr()
    assert run(f"search x.npz {archive['ids'][7]} --checkpoint m.pth -k 4") == 0
    scores, names = zip(*map(str.split, capsys.readouterr().out.splitlines()), strict=True)
    assert list(names) == archive["ids"][distances.argsort()[:4]].tolist()
    np.testing.assert_allclose(np.float64(scores), 1 - np.sort(distances)[:4], atol=1e-4)

    Path("new/disc/disc0.ply").unlink()
    monkeypatch.chdir("new")
    assert len(apis.search("../x.npz", "rod/rod0.ply", "../m.pth", top=99, picture="m.png")) == 9
    assert capsys.readouterr().out.count("not drawn") == 1
    assert len(Image.open("m.png").convert("RGB").getcolors(1 << 24)) > 100


def test_search_refuses_another_encoder_and_predict_a_bare_one(capsys, tiny_run):
    apis.embed("m.pth", "new", "x.npz")
    save_classifier(Path("other.pth"), seed=1)
    np.savez("cloud.npz", points=np.eye(3))
    for command, message in (
        ("search x.npz new/rod/rod0.ply --checkpoint other.pth", "not made by"),
        ("search cloud.npz new/rod/rod0.ply --checkpoint m.pth", "pcssl embed"),
        ("search x.npz absent.ply --checkpoint m.pth", "absent.ply"),
        (f"predict {tiny_run}/final.pth new --out x.csv", "which cannot predict for files"),
    ):
        assert message in refusal(capsys, *command.split())


def test_inspect_counts_what_is_there(capsys):
    shutil.copy("new/rod/rod0.ply", "new/ball/same.ply")
    points = np.array([[0, 0, 0], [0, 0, 250], [0, 0, 500], [np.nan, 0, 0]])
    np.savetxt("new/rod/big.txt", np.column_stack([points, [9, 8, 7, 6]]), header="x y z intensity")
    Path("new/rod/cut.pcd").write_text("VERSION")
    Path("new/photo.jpg").touch()
    write_shapes(Path("new"), "ball", 1, seed=3)
    found = apis.inspect("new")
    assert (found.files, found.not_finite, found.ignored) == (12, 1, {".jpg": 1})
    assert found.classes == {"ball": 4, "rod": 4, "disc": 3}
    assert found.formats == {".ply": 5, ".npy": 3, ".xyz": 3, ".txt": 1}
    assert found.channels == {"intensity": 1} and found.points[0] == 3 and found.sizes[2] == 500
    assert found.duplicates == found.disputed == [["ball/same.ply", "rod/rod0.ply"]]
    assert list(found.bad) == ["rod/cut.pcd"]
    assert run("inspect new") == 1
    assert "cut.pcd" in capsys.readouterr().out
    assert "data:image/png" in Path("inspect.html").read_text(encoding="utf-8")


def test_every_real_file_is_inspected_and_embedded(shared):
    folder = shared / "data" / "files"
    found, embedded = apis.inspect(folder), apis.embed("m.pth", folder, skip_bad=True)
    assert found.files == len(embedded.ids) == 49
    assert list(found.bad) == ["ply/text_extradim.ply"]  # a single point
