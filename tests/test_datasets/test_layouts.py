"""Datasets in the forms in which they are downloaded."""

import os
import pickle

import h5py
import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree
from support import read

from pcssl import io
from pcssl.apis import load_encoder, train
from pcssl.datasets import CrossPointShapeNet, ModelNet, ModelNetFewShot, ScanObjectNN, ShapeNetPart
from pcssl.datasets.standard.modelnet import MODELNET10, MODELNET40
from pcssl.errors import PcsslError
from pcssl.io.listings import read_table
from pcssl.io.pickles import read_pickle

PART = "shapenetcore_partanno_segmentation_benchmark_v0_normal"
TRIANGLES = "4 2 0\n0 0 0\n2 0 0\n0 1 0\n0 0 3\n3 0 1 2\n3 0 1 3\n"


@pytest.fixture
def layouts(shared):
    return shared / "data" / "layouts"


def save_h5(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as archive:
        archive.update(arrays)


def clouds(count, columns=3):
    return np.random.default_rng(count).normal(size=(count, 5, columns)).astype(np.float32)


def z_up(points):
    return np.stack([points[:, 0], -points[:, 2], points[:, 1]], axis=1)


@pytest.mark.parametrize(
    ("folder", "split", "size", "classes"),
    [
        ("ModelNet10", "train", 20, MODELNET10),
        ("ModelNet10", "test", 10, MODELNET10),
        ("ModelNet40", "train", 4, ["bathtub", "bed"]),
    ],
)
def test_real_meshes_load(layouts, folder, split, size, classes):
    dataset = ModelNet(layouts / folder, split=split)
    assert (len(dataset), dataset.classes) == (size, classes)
    for sample in dataset:
        assert sample.id.startswith(classes[sample.label])
        assert sample.cloud.points.shape == sample.cloud.fields["normal"].shape == (8192, 3)


def test_real_text_reports_absent_shapes_and_stands_as_its_mesh_does(layouts, log):
    root = layouts / "modelnet40_normal_resampled"
    with pytest.raises(
        PcsslError, match=r"lacks 9841 of the 9843 .*airplane_0002.*<class>/<id>.*skip_missing"
    ):
        ModelNet(root)
    dataset = ModelNet(root, skip_missing=True)
    assert (dataset.ids, dataset.classes) == (["airplane_0001", "bathtub_0001"], MODELNET40)
    assert "lacks 9841" in log.text
    ten = ModelNet(root, subset=10, split="test", skip_missing=True)
    assert (ten.ids, ten.labels.tolist(), ten.classes) == (["bathtub_0107"], [0], MODELNET10)

    def boxed(points):
        centered = points - (points.min(axis=0) + points.max(axis=0)) / 2
        return centered / centered.max()

    # The release mirrors its meshes front to back.
    text, mesh = dataset[1].cloud, ModelNet(layouts / "ModelNet40")[0].cloud
    distances, nearest = cKDTree(boxed(mesh.points)).query(boxed(text.points * (1, -1, 1)))
    cosines = (text.fields["normal"] * (1, -1, 1) * mesh.fields["normal"][nearest]).sum(axis=1)
    assert distances.mean() < 0.03 and np.median(np.abs(cosines)) > 0.9


def test_real_parts_load_and_train_with_their_overlap_reported(layouts, log, tmp_path):
    with pytest.raises(PcsslError, match=r"lacks 1 of the 3 files .*212e0563"):
        ShapeNetPart(layouts / PART)
    dataset = ShapeNetPart(layouts / PART, skip_missing=True)
    assert dataset.class_names().tolist() == ["Skateboard", "Table"] and "repeats 2" in log.text
    stored = np.loadtxt(layouts / PART / f"{dataset.ids[1]}.txt")
    np.testing.assert_allclose(dataset[1].cloud.points, z_up(stored), atol=1e-7)
    np.testing.assert_allclose(dataset[1].cloud.fields["normal"], z_up(stored[:, 3:]), atol=1e-7)
    assert (dataset[1].cloud.fields["label"] == stored[:, 6]).all()
    options = {
        "dataset.skip_missing": True,
        "train_cfg.max_epochs": 1,
        "train_dataloader.num_workers": 0,
    }
    options |= {"model.backbone.depth": 1, "model.head.local_widths": ()}
    train(
        "part_segmentation/shapenetpart",
        data=layouts / PART,
        work_dir=tmp_path,
        cfg_options=options,
    )
    assert read(tmp_path / "scratch/details.json")["shared_with_train"] == 2


@pytest.mark.parametrize(
    "text",
    [
        f"OFF\n{TRIANGLES}",
        f"OFF{TRIANGLES}",
        f"\ufeffOFF\n# made by hand\n\n{TRIANGLES}".replace("\n", "\r\n"),
    ],
)
def test_a_mesh_is_sampled_by_area_and_read_again_when_it_changes(tmp_path, text):
    path = tmp_path / "bed/train/bed_1.off"
    path.parent.mkdir(parents=True)
    path.write_bytes(text.encode())
    assert io.read(path).faces.tolist() == [[0, 1, 2], [0, 1, 3]]
    cloud = ModelNet(tmp_path)[0].cloud
    flat = cloud.points[:, 2] == 0
    assert flat.mean() == pytest.approx(1 / 4, abs=0.02)
    assert (cloud.fields["normal"][flat] == (0, 0, 1)).all()
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]
    status = path.stat()
    path.write_bytes(text.replace("0 0 3", "0 0 9").encode())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert ModelNet(tmp_path)[0].cloud.points.max() > 8


def test_a_mesh_is_embedded_by_its_surface(layouts, tiny_run):
    encoder, dataset = load_encoder(tiny_run / "final.pth"), ModelNet(layouts / "ModelNet40")
    by_path = encoder.embed(layouts / "ModelNet40/bathtub/train/bathtub_0001.off")
    np.testing.assert_allclose(by_path, encoder.embed(dataset[0].cloud), atol=1e-4)


def test_a_parsed_file_is_not_parsed_again(layouts, monkeypatch):
    first = ModelNet(layouts / "ModelNet40")[0].cloud.points
    monkeypatch.setattr(io, "read", None)
    assert (ModelNet(layouts / "ModelNet40")[0].cloud.points == first).all()


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.off", f"OFF\n{TRIANGLES[:-8]}", "ends after 5 of 6 rows"),
        ("a.off", f"OFF\n{TRIANGLES[:20]}", "cannot be read as an OFF mesh"),
        ("a.off", "<html>", "does not start with OFF"),
        (
            "a.ply",
            "ply\nformat ascii 1.0\nelement vertex 3\n"
            + "".join(f"property float {axis}\n" for axis in "xyz")
            + "end_header\n0 0 0\n1 1 1\n",
            "ends after 2 of 3 rows",
        ),
    ],
)
def test_a_damaged_mesh_is_named(tmp_path, name, contents, message):
    (tmp_path / name).write_text(contents)
    with pytest.raises(PcsslError, match=f"{name}.*{message}"):
        io.read(tmp_path / name)


def test_a_table_reads_alike_from_windows_and_no_row_is_lost_silently(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes(b"\xef\xbb\xbf1,2\r\n \r\n3,4")
    assert read_table(path, 2, ",").tolist() == [[1, 2], [3, 4]]
    for text, message in (("#N/A,2\n3,4", "#N/A"), ("1,2,3", "its rows hold 3"), ("", "empty")):
        path.write_text(text)
        with pytest.raises(PcsslError, match=rf"a\.txt.*{message}"):
            read_table(path, 2, ",")


def test_modelnet_hdf5(tmp_path):
    save_h5(tmp_path / "ply_data_train0.h5", data=clouds(2), label=np.uint8([[39], [2]]))
    save_h5(tmp_path / "ply_data_train1.h5", data=clouds(1), label=np.uint8([[8]]))
    (tmp_path / "modelnet40_ply_hdf5_2048.zip").touch()
    dataset = ModelNet(tmp_path)
    assert dataset.class_names().tolist() == ["xbox", "bed", "chair"]
    assert (dataset[2].cloud.points == z_up(clouds(1)[0])).all()
    ten = ModelNet(tmp_path, subset=10)
    assert ten.labels.tolist() == [1, 2] and (ten[0].cloud.points == dataset[1].cloud.points).all()
    (tmp_path / "train_files.txt").write_text(
        "".join(f"data/m/ply_data_train{n}.h5\n" for n in range(3))
    )
    with pytest.raises(PcsslError, match=r"lacks 1 of the 3 files .*ply_data_train2\.h5"):
        ModelNet(tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_point_berts_cache_and_episodes(tmp_path, protocol):
    tables = list(clouds(3, 6))
    cache = [tables, [np.int32([label]) for label in (5, 0, 5)]]
    (tmp_path / "modelnet40_test_8192pts_fps.dat").write_bytes(pickle.dumps(cache, protocol))
    dataset = ModelNet(tmp_path, split="test")
    assert dataset.class_names().tolist() == ["bottle", "airplane", "bottle"]
    assert (dataset[2].cloud.fields["normal"] == z_up(tables[2][:, 3:])).all()

    episode = dict(
        train=[(tables[0], 1, 4), (tables[1], 0, np.int64(39))], test=[(tables[2], 1, 4)]
    )
    (tmp_path / "2way_1shot").mkdir()
    (tmp_path / "2way_1shot/7.pkl").write_bytes(pickle.dumps(episode, protocol))
    query = ModelNetFewShot(tmp_path, 2, 1, 7, split="test")
    assert (query.classes, query.labels.tolist()) == (["xbox", "bookshelf"], [1])
    assert (query[0].cloud.points == z_up(tables[2])).all()


def test_a_pickle_runs_no_code_and_holds_no_objects(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "data.pkl"
    for contents, message in ((Payload(), "could run code"), (np.array([None]), "not of numbers")):
        path.write_bytes(pickle.dumps([contents]))
        with pytest.raises(PcsslError, match=message):
            read_pickle(path)
    assert not (tmp_path / "ran").exists()
    swapped = np.asfortranarray(np.arange(6).reshape(2, 3).astype(">f4"))
    # NumPy 1, which wrote the published files, has other module names.
    path.write_bytes(pickle.dumps(swapped, 3).replace(b"numpy._core", b"numpy.core"))
    assert read_pickle(path).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        ("OBJ-BG", "main_split/training_objectdataset.h5"),
        ("OBJ-BG", "main_split/train.h5"),
        ("OBJ-ONLY", "main_split_nobg/training_objectdataset.h5"),
        ("PB-T50-RS", "main_split/training_objectdataset_augmentedrot_scale75.h5"),
    ],
)
def test_scanobjectnn(tmp_path, variant, name):
    save_h5(tmp_path / name, data=clouds(2), label=[14, 0], mask=np.zeros((2, 5)))
    dataset = ScanObjectNN(tmp_path, variant)
    assert dataset.class_names().tolist() == ["toilet", "bag"]
    assert (dataset[1].cloud.points == z_up(clouds(2)[1])).all()
    with pytest.raises(PcsslError, match=r"test_objectdataset.* does not exist.*\{training,test\}"):
        ScanObjectNN(tmp_path, variant, split="test")
    save_h5(tmp_path / name, data=clouds(2), label=[15, 0])
    with pytest.raises(PcsslError, match="label 15, but this dataset has the classes 0 to 14"):
        ScanObjectNN(tmp_path, variant)


def test_shapenetpart_hdf5_keeps_the_official_val(tmp_path):
    for name, category, part in (("train0", 4, 15), ("val0", 15, 47), ("test0", 1, 0)):
        save_h5(
            tmp_path / f"ply_data_{name}.h5",
            data=clouds(1),
            label=[[category]],
            pid=np.uint8([[part] * 5]),
        )
    splits = {
        split: ShapeNetPart(tmp_path, split=split) for split in ("train", "fit", "val", "test")
    }
    assert [each.labels.tolist() for each in splits.values()] == [[4, 15], [4], [15], [1]]
    assert splits["val"][0].cloud.fields["label"].tolist() == [47] * 5
    with pytest.raises(PcsslError, match="has the part 0, but a Bag has the parts 4 to 5"):
        splits["test"].digests()
    (tmp_path / "train_hdf5_file_list.txt").write_text("ply_data_train0.h5\nply_data_train1.h5\n")
    with pytest.raises(PcsslError, match=r"lacks 1 of the 2 files .*train1"):
        ShapeNetPart(tmp_path)


def test_a_class_of_meshes_that_one_split_lacks_is_reported(tmp_path):
    for name in ("bed/train", "bed/test", "sofa/test"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a.off").write_text(f"OFF{TRIANGLES}")
    with pytest.raises(PcsslError, match=r"sofa/train/\*\.off"):
        ModelNet(tmp_path)
    assert len(ModelNet(tmp_path, skip_missing=True)) == 1


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_crosspoints_shapenet(tmp_path, encoding):
    folder = tmp_path / "ShapeNet" / "03"
    folder.mkdir(parents=True)
    trimesh.PointCloud(clouds(1)[0]).export(folder / "a.ply", encoding=encoding)
    (folder / "._a.ply").write_bytes(b"\0")
    dataset = CrossPointShapeNet(tmp_path)
    assert (dataset.ids, dataset.classes) == (["03/a"], ["03"])
    np.testing.assert_allclose(dataset[0].cloud.points, z_up(clouds(1)[0]), atol=1e-7)
