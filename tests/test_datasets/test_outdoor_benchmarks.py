"""SemanticKITTI, Semantic3D and Paris-Lille-3D, on generated files in their layouts."""

import struct

import numpy as np
import pytest
from scenes import room

from pcssl import apis, io
from pcssl.datasets import ParisLille3D, Semantic3D, SemanticKITTI, reusing_datasets
from pcssl.errors import PcsslError
from pcssl.io import large_text

pytestmark = pytest.mark.usefixtures("no_report")
# The benchmark's `learning_map`, in which 0 is no label.
LEARNING_MAP = {0: 0, 1: 0, 10: 1, 11: 2, 13: 5, 15: 3, 16: 5, 18: 4, 20: 5, 30: 6, 31: 7, 32: 8}
LEARNING_MAP |= {40: 9, 44: 10, 48: 11, 49: 12, 50: 13, 51: 14, 52: 0, 60: 9, 70: 15, 71: 16}
LEARNING_MAP |= {72: 17, 80: 18, 81: 19, 99: 0, 252: 1, 253: 7, 254: 6, 255: 8, 256: 5, 257: 5}
LEARNING_MAP |= {258: 4, 259: 5}
SEMANTIC3D = """
    bildstein_station1_xyz bildstein_station3_xyz bildstein_station5_xyz domfountain_station1_xyz
    domfountain_station2_xyz domfountain_station3_xyz neugasse_station1_xyz sg27_station1
    sg27_station2 sg27_station4 sg27_station5 sg27_station9 sg28_station4
    untermaederbrunnen_station1_xyz untermaederbrunnen_station3_xyz
"""
WINDOW = [dict(type="SceneWindow", voxel_size=0.25, side=16)]


def write_semantickitti(root):
    for number in range(12):
        folder, points = root / f"dataset/sequences/{number:02}", room(number, 900)[0]
        (folder / "velodyne").mkdir(parents=True)
        rows = np.c_[points, np.linspace(0, 1, len(points))]
        rows.astype("<f4").tofile(folder / "velodyne/000000.bin")
        if number < 11:
            codes = np.resize(list(LEARNING_MAP), len(points))
            (folder / "labels").mkdir()
            packed = b"".join(struct.pack("<HH", code, 7 * (code == 10)) for code in codes)
            (folder / "labels/000000.label").write_bytes(packed)
    return root / "dataset/sequences/08/velodyne/000000.bin"


def write_semantic3d(root):
    for number, name in enumerate(SEMANTIC3D.split()):
        points = room(number, 900)[0]
        codes = np.arange(len(points)) % 8  # no scan has cars
        rows = np.c_[points, codes - 1500, 30 * codes, codes * 0, codes * 0 + 255]
        unpacked = name.removeprefix("neugasse_")
        np.savetxt(root / f"{unpacked}_intensity_rgb.txt", rows, "%.3f %.3f %.3f %d %d %d %d")
        np.savetxt(root / f"{name}_intensity_rgb.labels", codes, "%d")
    (root / "sg27_station10_intensity_rgb.txt").write_text("a test scan, which is never read")
    return root / "sg27_station2_intensity_rgb.txt"


def write_paris_lille(root, classes=10):
    (folder := root / "training_10_classes").mkdir(exist_ok=True)
    columns = [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("reflectance", "u1"), ("class", "<i4")]
    for number, name in enumerate(["Lille1_1", "Lille1_2", "Lille2", "Paris"]):
        points = room(number, 900)[0]
        codes = np.arange(len(points)) % classes
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n"
        header += "".join(f"property float32 {axis}\n" for axis in "xyz")
        header += "property uint8 reflectance\nproperty int32 class\nend_header\n"
        rows = np.rec.fromarrays([*points.T, codes, codes], columns)
        (folder / f"{name}.ply").write_bytes(header.encode() + rows.tobytes())
    return folder / "Lille2.ply"


def test_semantickitti_has_the_benchmarks_classes_and_splits(tmp_path):
    write_semantickitti(tmp_path)
    train, test = SemanticKITTI(tmp_path), SemanticKITTI(tmp_path / "dataset", split="test")
    assert [int(name[:2]) for name in train.ids] == [0, 1, 2, 3, 4, 5, 6, 7, 9, 10]
    assert test.ids == ["08/000000"]
    fields = test.scene(0).fields
    codes = np.resize(list(LEARNING_MAP), len(fields["label"]))
    assert (fields["label"] + 1).tolist() == [LEARNING_MAP[code] for code in codes]
    assert ((fields["instance"] >= 0) == (codes == 10)).all()
    assert [LEARNING_MAP[code] for code in test.codes] == list(range(1, 20))
    assert max(test.codes) == 81 and test.codes[4] == 20
    assert [test.classes[place] for place in (0, 8, 18)] == ["car", "road", "traffic-sign"]


def test_semantickitti_names_missing_and_foreign_labels(tmp_path):
    write_semantickitti(tmp_path)
    labels = tmp_path / "dataset/sequences/03/labels/000000.label"
    labels.write_bytes(struct.pack("<I", 5) + labels.read_bytes()[4:])
    with pytest.raises(PcsslError, match=r"03/labels/000000\.label has the label 5"):
        SemanticKITTI(tmp_path).facts()
    labels.unlink()
    with pytest.raises(PcsslError, match=r"lacks 1 of the 10 .*03/labels/000000\.label"):
        SemanticKITTI(tmp_path)
    assert len(SemanticKITTI(tmp_path, skip_missing=True)) == 9


@pytest.mark.parametrize("chunk", [7, 1000])
def test_thinning_keeps_the_first_point_of_each_cube(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(large_text, "_ROWS_AT_ONCE", chunk)
    table = np.c_[np.random.default_rng(0).uniform(-1, 1, (300, 3)) + 5e5, np.arange(300)]
    table[:9, 1] = np.nan
    np.savetxt(path := tmp_path / "scan.txt", table, "%.4f")
    table, firsts = np.loadtxt(path), {}
    for row in range(9, 300):
        firsts.setdefault(tuple(table[row, :3] // 0.5), row)
    columns, rows, count = large_text.read_thinned(path, "xyzi", 0.5)
    assert rows.tolist() == columns["i"].tolist() == list(firsts.values()) and count == 300
    np.testing.assert_allclose(columns["x"], table[rows, 0], rtol=0, atol=1e-8)
    for text in ("1 2 3 4\n1 2 3\n", "1 2 3\n", "0 0 0 1\n1e9 0 0 1\n", ""):
        path.write_text(text)
        with pytest.raises(PcsslError, match=r"scan\.txt cannot be read"):
            large_text.read_thinned(path, "xyzi", 0.5)


def test_semantic3d_is_read_whatever_its_size_and_then_only_from_the_cache(tmp_path, monkeypatch):
    scan = write_semantic3d(tmp_path)
    monkeypatch.setattr("pcssl.io.faults.MAX_BYTES", 10_000)
    assert scan.stat().st_size > 10_000
    train, test = Semantic3D(tmp_path), Semantic3D(tmp_path, split="test")
    assert len(train) == 13 and "station1_xyz_intensity_rgb.txt" in train.ids
    assert test.ids == ["bildstein_station3_xyz_intensity_rgb.txt", scan.name]
    assert (len(test.classes), test.classes[-1], test.codes[-1]) == (8, "cars", 8)
    thin = Semantic3D(tmp_path, split="test", spacing=0.5)
    monkeypatch.setattr("pcssl.datasets.outdoor.semantic3d.read_thinned", None)
    cubes = np.unique(np.loadtxt(scan)[:, :3] // 0.5, axis=0)
    assert len(thin.scene(1)) == len(cubes) < len(test.scene(1))
    for fields in (test.scene(1).fields, thin.scene(1).fields):
        assert (fields["label"] + 1 == fields["intensity"] + 1500).all()
        np.testing.assert_allclose(255 * fields["color"][:, 0], 30 * (fields["label"] + 1), 1e-6)

    pieces = Semantic3D(tmp_path, preprocessing=WINDOW)
    monkeypatch.setattr("pcssl.datasets.outdoor.semantic3d.ThinningParser.source", None)
    assert len(pieces) > 13 and len(pieces[0, 1].cloud) < len(np.loadtxt(scan))


def test_semantic3d_names_both_files_if_the_labels_do_not_fit(tmp_path):
    scan = write_semantic3d(tmp_path)
    scan.with_suffix(".labels").write_text("1\n2\n")
    with pytest.raises(PcsslError, match=rf"\.labels has 2 labels, but .*{scan.name} has"):
        Semantic3D(tmp_path)
    scan.with_suffix(".labels").unlink()
    with pytest.raises(PcsslError, match=rf"{scan.stem}\.labels does not exist"):
        Semantic3D(tmp_path)
    scan.unlink()
    with pytest.raises(PcsslError, match="lacks 1 of the 15"):
        Semantic3D(tmp_path)
    assert len(Semantic3D(tmp_path, skip_missing=True, split="test")) == 1


def test_paris_lille_has_the_benchmarks_classes_and_never_trains_on_what_it_scores(tmp_path):
    write_paris_lille(tmp_path)
    test = ParisLille3D(tmp_path, split="test")
    labels = test.scene(0).fields["label"]
    assert test.ids == ["Lille2.ply"] and (labels == np.arange(len(labels)) % 10 - 1).all()
    assert [test.classes[code - 1] for code in (1, 7, 8)] == ["ground", "pedestrian", "car"]
    with reusing_datasets():
        for scored in ("Lille2", "Paris"):
            splits = [ParisLille3D(tmp_path, scored, split=s).ids for s in ("fit", "val", "test")]
            names = [name for ids in splits for name in ids]
            assert len(set(names)) == len(names) == 4 and names[-1] == f"{scored}.ply"
    with pytest.raises(PcsslError, match="test_scans cannot be 'Lyon'"):
        ParisLille3D(tmp_path, ["Lyon"])
    write_paris_lille(tmp_path, classes=11)
    with pytest.raises(PcsslError, match=r"Lille1_1\.ply has the labels 10"):
        ParisLille3D(tmp_path)


@pytest.mark.parametrize(
    ("name", "write", "codes", "key"),
    [
        ("semantickitti", write_semantickitti, set(LEARNING_MAP) - {0}, "IoU/traffic-sign"),
        ("semantic3d", write_semantic3d, set(range(1, 9)), "IoU/hard scape"),
        ("paris_lille_3d", write_paris_lille, set(range(1, 10)), "IoU/bollard"),
    ],
)
def test_the_recipe_trains_is_scored_again_and_labels_a_scan(tmp_path, name, write, codes, key):
    (data := tmp_path / "data").mkdir()
    scan, recipe, final = write(data), f"semantic_segmentation/{name}", tmp_path / "run/final.pth"
    options = {"model.backbone.stem_width": 4, "model.backbone.widths": (8, 6)}
    options |= {"model.backbone.depths": (1, 1), "voxel_size": 0.25, "amp": "off"}
    options |= {"train_dataloader.batch_size": 2, "train_dataloader.num_workers": 0}
    options |= {"default_hooks.statistics": None}
    options |= {"train_cfg.max_epochs": 1} if name == "semantickitti" else {"budget.clouds": 4}
    metrics = apis.train(recipe, data=data, work_dir=final.parent, cfg_options=options)
    assert key in metrics
    again = apis.test(recipe, final, data=data, work_dir=tmp_path / "test", cfg_options=options)
    assert again["mIoU"] == metrics["mIoU"]
    apis.predict(final, scan, out=tmp_path / "labelled.ply")
    fields = io.read(tmp_path / "labelled.ply").fields
    assert set(fields["class" if name == "paris_lille_3d" else "label"].tolist()) <= codes
