"""A user's folder of scans: training on it, and labelling its files."""

import shutil

import laspy
import numpy as np
import pytest
from plyfile import PlyData, PlyElement
from scenes import CODES, FOLDER, ON_MAP, room, write_las, write_scans
from support import assert_same_tensors, read, refusal, weights

import pcssl
from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.datasets import SceneFolder
from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

SEGMENT, PRETRAIN = "semantic_segmentation/folder", "masked_scene_contrast/folder"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Pre-training and then segmentation, with their reports."""
    folder = tmp_path_factory.mktemp("scans")
    data, pre = write_scans(folder / "data"), folder / "pre"
    apis.train(PRETRAIN, data=data, work_dir=pre, cfg_options=FOLDER)
    options = {"train_cfg.max_epochs": 8, "dataset.label_field": None}
    apis.train(
        SEGMENT,
        data=data,
        work_dir=folder / "run",
        pretrained=pre / "final.pth",
        cfg_options=options,
    )
    return folder / "run"


def labels_of(run, path, **options):
    return apis.predict(run / "final.pth", [path], **options).rows[0].labels


def test_the_scores_are_those_of_predict_over_all_points_of_the_held_out_scan(run):
    (held,) = [
        line.split(",")[0]
        for line in (run / "split.csv").read_text().splitlines()
        if line.endswith("test")
    ]
    found, truth = labels_of(run, run.parent / "data" / held), room(int(held[0]))[1]
    metrics = read(run / "metrics.json")
    assert metrics["accuracy"] == pytest.approx(100 * np.mean(found == truth))
    assert len(set(found)) > 1 and set(found) <= set(CODES) and "scratch/mIoU" in metrics
    assert read(run.parent / "pre/metrics.json").keys() >= {"linear/mIoU", "linear/untrained_mIoU"}
    page = (run / "report.html").read_text()
    assert all(title in page for title in ("Scenes", "Scores by class", "Features as colours"))


def test_a_later_test_never_scores_a_scan_that_was_learned(run, tmp_path, log):
    data = shutil.copytree(run.parent / "data", tmp_path / "data")
    write_las(data / "new.las", *room(9, 700))
    apis.test(SEGMENT, run / "final.pth", data=data, work_dir=tmp_path / "test")
    assert np.sum(read(tmp_path / "test/details.json")["confusion"]) == 1500 + 700


@pytest.mark.parametrize(("point_format", "version"), [(3, "1.2"), (7, "1.4")])
def test_a_las_file_differs_only_in_its_labels(run, tmp_path, point_format, version):
    points, _ = room(5)
    points[0] += 1e4  # an outlier, which is a nearly empty tile too
    source = write_las(tmp_path / "in.las", points, np.zeros(1500, int), point_format, version)
    for name in ("out.las", "out.laz"):
        assert (
            main(["predict", *map(str, (run / "final.pth", source, "--out", tmp_path / name))]) == 0
        )
    expected = laspy.read(source)
    expected.classification = labels_of(run, source)
    expected.write(tmp_path / "expected.las")
    assert (tmp_path / "out.las").read_bytes() == (tmp_path / "expected.las").read_bytes()
    packed = laspy.read(tmp_path / "out.laz")
    assert packed.points == expected.points and packed.header.vlrs[0].string == 'PROJCS["UTM 32N"]'


@pytest.mark.parametrize("kind", [None, "u1", "f4"])
def test_a_ply_file_keeps_its_rows_types_faces_and_comments(run, tmp_path, kind):
    kinds = [(name, ">f4") for name in ("x", "y", "z", "quality")] + [("Label", kind)] * bool(kind)
    vertices = np.zeros(1500, kinds)
    vertices["x"], vertices["y"], vertices["z"] = room(5)[0].T
    vertices["quality"], vertices["x"][7] = np.arange(1500), np.nan
    faces = np.array([([0, 1, 2, 3],)], [("vertex_indices", "i4", 4)])
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, byte_order=">", comments=["site 4"]).write(tmp_path / "in.ply")
    labels = labels_of(run, tmp_path / "in.ply", out=tmp_path / "out.ply")
    out = PlyData.read(tmp_path / "out.ply")
    assert out.comments == ["site 4"] and out["face"].data[0][0].tolist() == [0, 1, 2, 3]
    for name in ("x", "y", "z", "quality"):
        assert out["vertex"][name].tobytes() == vertices[name].tobytes()
    assert len(out["vertex"].properties) == 5
    assert np.array_equal(np.delete(out["vertex"]["Label" if kind else "label"], 7), labels)


def test_text_becomes_ply_with_every_row_and_folders_keep_their_tree(run, tmp_path):
    points = (room(5)[0] + ON_MAP).round(3)
    points[3] = np.nan
    (tmp_path / "in/a").mkdir(parents=True)
    np.savetxt(tmp_path / "in/a/site.xyz", points, "%.3f")
    write_las(tmp_path / "in/b/site.laz", *room(6))
    (tmp_path / "in/cut.ply").write_text("ply\n")
    result = apis.predict(run / "final.pth", tmp_path / "in", tmp_path / "out", skip_bad=True)
    assert [row.written for row in result.rows] == [
        tmp_path / "out" / n for n in ("a/site.xyz.ply", "b/site.laz")
    ]
    out = PlyData.read(result.rows[0].written)["vertex"]
    np.testing.assert_array_equal(np.c_[out["x"], out["y"], out["z"]], points)
    assert out["label"].tolist() == np.insert(result.rows[0].labels.astype(int), 3, -1).tolist()
    assert len(result.bad) == 1


def test_other_units_are_refused_and_then_give_the_same_labels(run, tmp_path, capsys):
    size = Checkpoint.load(run / "final.pth").model["backbone"]["voxel_size"]
    for name, factor in (("metres", 1), ("small", 1024), ("large", 1 / 1024)):
        np.save(path := tmp_path / f"{name}.npy", room(5)[0] * factor)
        if factor != 1:
            message = refusal(
                capsys, "predict", run / "final.pth", path, "--out", tmp_path / "o.ply"
            )
            assert "could not be used" in message and not (tmp_path / "o.ply").exists()
            with pytest.raises(PcsslError, match=r"does not suit .* try --voxel-size \d"):
                labels_of(run, path)
        found = labels_of(run, path, voxel_size=size * factor)
        assert np.array_equal(found, labels_of(run, tmp_path / "metres.npy"))


def test_the_input_is_never_overwritten_and_onnx_is_refused(run, tmp_path, capsys):
    source = write_las(tmp_path / "in.las", *room(5))
    for out in (source, tmp_path):
        assert "never overwritten" in refusal(
            capsys, "predict", run / "final.pth", source, "--out", out
        )
    assert "no sparse convolution" in refusal(
        capsys, "export", run / "final.pth", tmp_path / "m.onnx"
    )


def test_embed_gives_a_row_for_each_point_or_for_each_scan(run, tmp_path):
    points = room(5)[0]
    np.save(tmp_path / "a.npy", np.insert(points, 2, np.nan, axis=0))
    np.save(tmp_path / "b.npy", points + ON_MAP)
    files, final = [str(tmp_path / name) for name in ("a.npy", "b.npy")], run / "final.pth"
    assert main(["embed", str(final), *files, "--per-point", "--out", str(tmp_path / "p.npz")]) == 0
    with np.load(tmp_path / "p.npz") as archive:
        assert archive["offsets"].tolist() == [0, 1501, 3001] and archive["ids"].tolist() == files
        first, second = np.split(archive["embeddings"], [1501])
    assert np.isnan(first[2]).all() and first.shape[1] == 8
    np.testing.assert_allclose(np.delete(first, 2, axis=0), second, atol=1e-3)
    pooled = apis.embed(final, files, tmp_path / "e.npz").embeddings
    np.testing.assert_allclose(pcssl.load_encoder(final).embed(files), pooled, atol=1e-5)
    assert apis.search(tmp_path / "e.npz", files[0], final)[0].similarity == pytest.approx(1)


@pytest.mark.usefixtures("no_report")
def test_of_one_scan_a_strip_is_held_out_whose_labels_change_no_weight(tmp_path):
    parts = [room(row) for row in range(5)]
    points = np.concatenate([own + np.array([9 * n, 0, 0]) for n, (own, _) in enumerate(parts)])
    codes = np.concatenate([own for _, own in parts])
    codes[:300] = 0  # never classified
    for name in ("first", "second"):
        source = write_las(tmp_path / f"{name}.laz", points, codes)
        apis.train(SEGMENT, data=source, work_dir=tmp_path / name, cfg_options=FOLDER)
        details = read(tmp_path / name / "scratch/details.json")
        assert np.sum(details["confusion"]) == 1500 and "0" not in details["classes"]
        codes[-1500:] = 31  # a class that training never sees
    assert_same_tensors(*(weights(tmp_path / name / "final.pth") for name in ("first", "second")))
    assert read(tmp_path / "second/metrics.json")["IoU/31"] == 0


def test_given_splits_hold_and_a_copy_of_a_scored_scan_is_not_learned(tmp_path):
    for name, row in (("train/a", 0), ("train/copy", 1), ("test/b", 1), ("val/c", 2)):
        write_las(tmp_path / f"{name}.las", *room(row))
    ids = {split: SceneFolder(tmp_path, split=split).ids for split in ("train", "val", "test")}
    assert ids == {"train": ["train/a.las"], "val": ["val/c.las"], "test": ["test/b.las"]}


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"kind": 1}, {}, "has the fields x, y, z, kind. Name the one"),
        ({"kind": 1}, {"label_field": "knd"}, "Did you mean 'kind'"),
        ({"label": 0}, {}, "two classes or more"),
        ({"label": 0.37}, {}, "does not hold a class number"),
        ({"label": 1}, {}, "300 different values"),
    ],
)
def test_labels_that_are_none_are_refused_with_the_cause(tmp_path, fields, options, words):
    columns = {name: step * np.arange(300) for name, step in fields.items()}
    io.write(tmp_path / "a.ply", PointCloud(room(0, 300)[0], columns))
    with pytest.raises(PcsslError, match=words):
        SceneFolder(tmp_path, **options)
