"""Labels in a file beside the scan, and Pointcept's folders of arrays."""

import struct

import numpy as np
import pytest
from scenes import FOLDER, room

from pcssl import apis, io
from pcssl.apis.files.inputs import Inputs
from pcssl.datasets import FolderDataset, SceneFolder
from pcssl.datasets.folder.catalog import read_catalog
from pcssl.datasets.scenes.scans import ScanReader
from pcssl.errors import PcsslError
from pcssl.io.editing import Edit
from pcssl.io.finding import find_clouds
from pcssl.io.label_files import read_label_file
from pcssl.io.rewriting import rewrite

pytestmark = pytest.mark.usefixtures("no_report")


def write_sweep(sequence, name, points, codes):
    for folder in ("velodyne", "labels"):
        (sequence / folder).mkdir(parents=True, exist_ok=True)
    rows = np.c_[points, np.linspace(0, 1, len(points))]
    rows.astype("<f4").tofile(scan := sequence / f"velodyne/{name}.bin")
    packed = b"".join(struct.pack("<HH", code, 40_000) for code in codes)
    (labels := sequence / f"labels/{name}.label").write_bytes(packed)
    return scan, labels


def write_text_scan(folder, name, points, codes):
    np.savetxt(scan := folder / f"{name}.txt", points)
    (labels := folder / f"{name}.labels").write_text("".join(f"{code}\n" for code in codes))
    return scan, labels


def write_arrays(folder, **arrays):
    folder.mkdir(parents=True)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    return folder / "coord.npy"


def test_pointcepts_instances_count_from_zero_even_if_every_point_has_one(tmp_path):
    ids = np.arange(30) % 3
    path = write_arrays(tmp_path / "room", coord=np.eye(30, 3), segment=ids + 1, instance=ids)
    reader = ScanReader(instance_fields=["instance"])
    assert np.array_equal(reader.labelled(reader.source(path), path)[0].fields["instance"], ids)


def codes_of(root, **settings):
    dataset = SceneFolder(root, test_share=0, **settings)
    return np.array([*dataset.codes, -1])[dataset.scene(0).fields["label"]]


WRITERS = pytest.mark.parametrize("write", [write_sweep, write_text_scan])


@WRITERS
def test_labels_keep_their_rows_and_0_is_none(tmp_path, write):
    points, codes = room(0)
    points[[0, 700]], codes[5:50] = np.nan, 0
    scan = write(tmp_path, "a", points, codes)[0]
    kept = np.delete(codes, [0, 700])
    for root in (tmp_path, scan.parent, scan):
        assert codes_of(root).tolist() == np.where(kept, kept, -1).tolist()
    assert codes_of(tmp_path, unlabelled=[]).tolist() == kept.tolist()
    assert not find_clouds(tmp_path).others


@WRITERS
def test_a_new_edited_or_removed_file_of_labels_renews_the_cache(tmp_path, write):
    points, codes = room(0)
    (tmp_path / "data").mkdir()
    labels = write(tmp_path / "data", "a", points, codes)[1]
    window = [dict(type="SceneWindow", voxel_size=0.25)]

    def learned():
        dataset = SceneFolder(tmp_path / "data", test_share=0, preprocessing=window)
        return sorted({dataset.codes[label] for label in dataset.scene(0).fields["label"]})

    assert learned() == np.unique(codes).tolist()
    labels.unlink()
    with pytest.raises(PcsslError, match="no classes to tell apart"):
        learned()
    for pair in ([7, 9], [3, 4]):
        labels.write_bytes(
            write(tmp_path, "b", points, np.resize(pair, len(codes)))[1].read_bytes()
        )
        assert learned() == pair


@WRITERS
def test_faulty_labels_name_their_files(tmp_path, write):
    points, codes = room(0)
    scan, labels = write(tmp_path, "a", points, codes[:-1])
    with pytest.raises(PcsslError) as error:
        SceneFolder(tmp_path)
    count = len(points)
    assert f"{labels} has {count - 1:,} labels, but {scan} has {count:,}" in str(error.value)
    for faulty, message in ((codes * 0, "need two classes"), (range(count), "different labels")):
        write(tmp_path, "a", points, faulty)
        with pytest.raises(PcsslError, match=f"{labels.name} .*{message}"):
            SceneFolder(tmp_path)


def test_a_named_field_is_used_in_place_of_the_file_of_labels(tmp_path):
    points, codes = room(0)
    write_text_scan(tmp_path, "a", np.c_[points, codes], [1, 2])
    assert codes_of(tmp_path, columns="x,y,z,kind", label_field="kind").tolist() == codes.tolist()


def test_objects_of_two_classes_with_one_number_are_two_instances(tmp_path):
    pairs = [(10, 1), (30, 1), (10, 1), (10, 65_535), (40, 0)]
    (path := tmp_path / "a.label").write_bytes(b"".join(struct.pack("<HH", *p) for p in pairs))
    fields = read_label_file(path)
    first, second, again, third, none = fields["instance"].tolist()
    assert fields["label"].tolist() == [10, 30, 10, 10, 40]
    assert first == again and len({first, second, third} - {-1}) == 3 and none == -1
    path.write_bytes(b"12345")
    with pytest.raises(PcsslError, match=r"a\.label cannot be read as one uint32"):
        read_label_file(path)


@pytest.mark.parametrize(
    "text",
    [
        "1\n0\n12",
        "\ufeff1\r\n0\r\n12\r\n\r\n",
        "1.0e+00\n 0 \n1.2e+01\n",
        '"1"\n0\n12\n',
    ],
)
def test_labels_are_read_as_programs_write_them(tmp_path, text):
    (path := tmp_path / "a.labels").write_bytes(text.encode())
    assert read_label_file(path)["label"].tolist() == [1, 0, 12]


@pytest.mark.parametrize("text", ["1\n2.5\n", "1 2\n3 4\n", "1\n#N/A\n", "1\n99999999999\n"])
def test_what_is_no_class_number_is_refused(tmp_path, text):
    (path := tmp_path / "a.labels").write_text(text)
    with pytest.raises(PcsslError, match=r"a\.labels cannot be read as a list of labels"):
        read_label_file(path)


def test_a_sequence_is_its_sweeps_and_is_held_out_whole(tmp_path):
    for row in range(6):
        write_sweep(tmp_path / f"0{row // 3}", f"{row:06}", *room(row))
    (tmp_path / "00/voxels").mkdir()
    for name in ("00/poses.txt", "00/calib.txt", "00/times.txt", "00/voxels/000000.bin"):
        (tmp_path / name).write_text("0 1 2\n")
    assert [name.split("/")[1] for name in find_clouds(tmp_path).clouds] == ["velodyne"] * 6
    train, test = ({n[:2] for n in SceneFolder(tmp_path, split=s).ids} for s in ("train", "test"))
    assert sorted([*train, *test]) == ["00", "01"]
    assert len(SceneFolder(tmp_path / "00", split="test")) == 1


def test_a_folder_of_arrays_is_one_cloud_with_its_fields(tmp_path):
    coord = np.array([[0, 0, 1], [np.nan, 0, 0], [2, 3, 4]], "f4")
    path = write_arrays(
        tmp_path / "room",
        coord=coord,
        color=np.array([[255, 0, 51]] * 3, "u1"),
        normal=np.eye(3),
        strength=np.array([[0.1], [0.2], [0.3]]),
        segment20=np.array([0, 1, -1]),
        segment200=np.array([100, 101, 102]),
        instance=np.array([[4, -1, -1], [5, 6, 7], [8, 9, -1]]),
        pose=np.eye(4),
    )
    np.save(tmp_path / "normal.npy", np.eye(3))  # no coord.npy lies beside it
    assert find_clouds(tmp_path).clouds == ["normal.npy", "room/coord.npy"]
    assert Inputs.find(sorted(path.parent.iterdir())).clouds == [path.as_posix()]
    expected = {
        "color": [[1, 0, 0.2]] * 2,
        "normal": [[1, 0, 0], [0, 0, 1]],
        "intensity": [0.1, 0.3],
        "label": [0, -1],
        "segment200": [100, 102],
        "instance": [4, 8],
    }
    rewrite(path, tmp_path / "copy.npy", Edit(np.array([0, 2]), "remove"))
    for cloud in (io.read(path), io.read(tmp_path / "copy.npy")):
        assert cloud.points.tolist() == [[0, 0, 1], [2, 3, 4]]
        assert cloud.fields.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(cloud.fields[name], values, err_msg=name)
    np.save(path.with_name("color.npy"), np.zeros((2, 3)))
    with pytest.raises(PcsslError, match=r"room has 3 points, but 'color' has the shape \[2, 3\]"):
        io.read(path)


def test_an_edited_array_renews_the_cache(tmp_path):
    points, codes = room(0)
    path = write_arrays(tmp_path / "room", coord=points, segment=codes, color=points * 0 + 51)
    for shift, color in ((0, 51), (1, 102)):
        np.save(path.with_name("segment.npy"), codes - shift)  # after which 0 is a class
        np.save(path.with_name("color.npy"), np.full(points.shape, color, "u1"))
        assert codes_of(tmp_path).tolist() == (codes - shift).tolist()
        colors = FolderDataset(tmp_path, labelled=False).read(0).fields["color"]
        np.testing.assert_allclose(colors, color / 255)


def test_a_folder_of_arrays_is_no_class_and_a_csv_may_name_it(tmp_path):
    for name in ("loose", "chair/a"):
        write_arrays(tmp_path / name, coord=np.eye(3), color=np.eye(3))
    assert [entry.label for entry in read_catalog(tmp_path, True).entries] == ["chair", ""]
    (tmp_path / "labels.csv").write_text("file,label\nloose,desk\nchair/a/coord.npy,sofa\n")
    assert [entry.label for entry in read_catalog(tmp_path, True).entries] == ["sofa", "desk"]


def test_a_model_learns_from_them_and_labels_a_folder_of_arrays(tmp_path):
    data, (points, codes) = tmp_path / "data", room(2)
    write_sweep(data / "train", "a", *room(0))
    write_text_scan(data / "train", "b", *room(1))
    write_arrays(data / "test/c", coord=points, segment=codes, color=np.abs(points).astype("u1"))
    run = tmp_path / "run"
    metrics = apis.train(
        "semantic_segmentation/folder", data=data, work_dir=run, cfg_options=FOLDER
    )
    apis.predict(run / "final.pth", data / "test", out=tmp_path / "out")
    (written,) = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    fields = io.read(written).fields
    assert 100 * np.mean(fields["label"] == codes) == pytest.approx(metrics["accuracy"], abs=0.01)
    np.testing.assert_allclose(255 * fields["color"], np.abs(points).astype("u1"), atol=1e-4)


def test_the_field_reports_are_read(shared):
    folder = shared / "data/field_reports"
    dataset = SceneFolder(folder / "labels_beside", test_share=0)
    assert dataset.codes == [2, 6, 15]
    assert np.bincount(dataset.scene(0).fields["label"]).tolist() == [400, 200, 200]
    assert len(Inputs.find(folder / "array_folders").clouds) == 2
