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
        arguments = (run / "final.pth", source, "--no-confidence", "--out", tmp_path / name)
        assert main(["predict", *map(str, arguments)]) == 0
    expected = laspy.read(source)
    expected.classification = labels_of(run, source)
    expected.vlrs.extend(laspy.read(tmp_path / "out.las").vlrs.get_by_id("pcssl"))  # the mark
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
    assert out.comments[:-1] == ["site 4"] and out["face"].data[0][0].tolist() == [0, 1, 2, 3]
    for name in ("x", "y", "z", "quality"):
        assert out["vertex"][name].tobytes() == vertices[name].tobytes()
    assert [field.name for field in out["vertex"].properties][5:] == ["confidence"]
    assert np.array_equal(np.delete(out["vertex"]["Label" if kind else "label"], 7), labels)


def test_text_keeps_every_row_and_folders_keep_their_tree(run, tmp_path):
    points = (room(5)[0] + ON_MAP).round(3)
    points[3] = np.nan
    (tmp_path / "in/a").mkdir(parents=True)
    np.savetxt(tmp_path / "in/a/site.xyz", points, "%.3f")
    write_las(tmp_path / "in/b/site.laz", *room(6))
    (tmp_path / "in/cut.ply").write_text("ply\n")
    result = apis.predict(run / "final.pth", tmp_path / "in", tmp_path / "out", skip_bad=True)
    assert [row.written for row in result.rows] == [
        tmp_path / "out" / n for n in ("a/site.xyz", "b/site.laz")
    ]
    out = np.loadtxt(result.rows[0].written, skiprows=1)
    np.testing.assert_array_equal(out[:, :3], points)
    assert out[:, 3].tolist() == np.insert(result.rows[0].labels.astype(int), 3, -1).tolist()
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


def test_a_header_that_laspy_would_not_write_is_kept(run, tmp_path):
    source = write_las(tmp_path / "in.las", *room(5))
    data = bytearray(source.read_bytes())
    data[25], data[26:31], data[90:94] = 0, "Büro".encode(), bytes(4)  # LAS 1.0, without a date
    source.write_bytes(data + b"waveforms")
    outputs = tmp_path / "out.las", tmp_path / "out.laz"
    labels = [labels_of(run, source, out=out, confidence=False) for out in outputs]
    out = (tmp_path / "out.las").read_bytes()
    # The mark's record changes the bytes from 96 to 103: the points' offset and the records' count.
    assert out[:96] == data[:96] and out[104:227] == data[104:227] and out.endswith(b"waveforms")
    assert np.array_equal(laspy.read(tmp_path / "out.laz").classification, labels[1])


@pytest.mark.parametrize("field", ["scalar_Classification", None])
def test_a_text_ply_keeps_its_digits_and_becomes_a_classified_las(run, tmp_path, field):
    names = ["x", "y", "z", "scalar_Intensity", *filter(None, [field])]
    header = ["ply", "format ascii 1.0", "comment Höhe", "element vertex 1500"]
    header += [f"property float {name}" for name in names]
    rest = ["element face 1", "property list uchar int vertex_indices", "end_header"]
    rows = [f"{x:.4f} {y:.4f} {z:.4f} 0.50" for x, y, z in room(5)[0] + ON_MAP]
    body = [row + " 0.000" * bool(field) for row in rows]
    text = "\r\n".join([*header, *rest, *body, "4 0 1 2 3", ""])
    (source := tmp_path / "in.ply").write_bytes(text.encode())
    labels = labels_of(run, source, out=tmp_path / "out.ply", confidence=False)
    body = [f"{row} {label}" for row, label in zip(rows, labels, strict=True)]
    expected = [*header, *["property int label"] * (not field), *rest, *body, "4 0 1 2 3"]
    lines = (tmp_path / "out.ply").read_text("utf-8").splitlines()
    assert lines.pop(3).startswith("comment pcssl predict") and lines == expected
    labels_of(run, source, out=tmp_path / "out.las")
    out = laspy.read(tmp_path / "out.las")
    assert (
        np.array_equal(out.classification, labels) and field not in out.point_format.dimension_names
    )


@pytest.mark.usefixtures("no_report")
def test_how_labels_were_read_is_kept_and_overwrites_no_other_column(tmp_path):
    (data := tmp_path / "data").mkdir()
    for row in range(2):
        points, codes = room(row)
        np.savetxt(data / f"{row}.txt", np.c_[points, points[:, 0], codes])
    options = FOLDER | {"dataset.columns": "x,y,z,echo,kind", "dataset.label_field": "kind"}
    options["dataset.unlabelled"] = [1]
    metrics = apis.train(SEGMENT, data=data, work_dir=tmp_path / "run", cfg_options=options)
    final = tmp_path / "run/final.pth"
    assert "IoU/1" not in metrics
    assert apis.test(SEGMENT, final, data=data, work_dir=tmp_path / "test") == metrics
    for width in (4, 5):
        np.savetxt(tmp_path / "new.txt", np.c_[points, np.full((1500, width - 3), 0.25)])
        apis.predict(final, tmp_path / "new.txt", tmp_path / "out.ply", overwrite=True)
        fields = io.read(tmp_path / "out.ply").fields
        del fields["confidence"]
        assert set(fields.pop("kind")) <= set(CODES) and len(fields) == width - 3
        assert all((values == 0.25).all() for values in fields.values())


def test_the_sparse_far_part_of_a_scan_is_learned_too(tmp_path):
    rng = np.random.default_rng(0)
    near, far = rng.random((60_000, 3)) * [3, 3, 0], rng.random((400, 3)) * [3, 0, 3] + [40, 0, 0]
    write_las(tmp_path / "a.las", np.r_[near, far], np.repeat([2, 6], [60_000, 400]))
    window = [dict(type="SceneWindow", voxel_size=0.1, side=64)]
    pieces = SceneFolder(tmp_path, test_share=0, preprocessing=window)
    assert {label for each in pieces for label in each.cloud.fields["label"]} == {0, 1}


def test_raw_tiles_and_an_unlabelled_test_folder_are_not_ground_truth(tmp_path):
    for name, row in (("train/a", 0), ("val/b", 1)):
        write_las(tmp_path / f"{name}.las", *room(row))
    for name, row in (("train/raw", 2), ("test/raw", 3)):
        write_las(tmp_path / f"{name}.las", room(row)[0], np.ones(1500, int))
    ids = [SceneFolder(tmp_path, split=split).ids for split in ("train", "test")]
    assert ids == [["train/a.las"], ["val/b.las"]]
    options = FOLDER | {"evaluation.select_on": "val", "splits.train": "fit"}
    with pytest.raises(PcsslError, match="choose the epoch on the clouds that are scored"):
        apis.train(SEGMENT, data=tmp_path, work_dir=tmp_path / "run", cfg_options=options)


def test_words_degrees_and_empty_colours_are_named(run, tmp_path):
    points = room(0)[0]
    rows = (f"{x},{y},{z},{'tree' if z > 1 else 'ground'}" for x, y, z in points)
    (words := tmp_path / "words.csv").write_text("\n".join(["x,y,z,class", *rows]))
    with pytest.raises(PcsslError, match="holds words"):
        SceneFolder(words)
    assert len(SceneFolder(words, labelled=False)) == 1
    np.save(tmp_path / "degrees.npy", points * [1e-5, 1e-5, 1] + [8.5, 47.4, 400])
    with pytest.raises(PcsslError, match="seem to be degrees"):
        labels_of(run, tmp_path / "degrees.npy")
    io.write(tmp_path / "black.las", PointCloud(points, {"color": 0 * points}))
    with pytest.raises(PcsslError, match=r"black\.las lacks the 3 columns of 'color'"):
        SceneFolder(tmp_path / "black.las", labelled=False).require_channels({"color": 3})


def test_inspect_reads_files_with_point_labels_as_scans(tmp_path):
    data = write_scans(tmp_path / "data")
    count = len(list(data.iterdir()))
    report = apis.inspect(data, tmp_path / "page.html")
    assert (report.files, report.labelled_scans, report.duplicates) == (count, count, [])
    assert set(report.classes) == set(map(str, CODES)) - {"0"}
    assert max(report.classes.values()) == count and report.sizes[0] > 1
    assert "Without a label" not in report.facts()
    assert "data:image/png" in (tmp_path / "page.html").read_text(encoding="utf-8")
