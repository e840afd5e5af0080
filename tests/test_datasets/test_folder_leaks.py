"""Nothing that is trained on, and nothing that pcssl predicted, is ever scored."""

import shutil
from collections import Counter

import laspy
import numpy as np
import pytest
import trimesh
from scans import EXTENTS, SMALL, rows, shape, write_classes
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support import read

from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import BoxFolder, FolderDataset, SceneFolder
from pcssl.errors import PcsslError
from pcssl.io.finding import find_clouds
from pcssl.io.marks import Origin, is_prediction, seal
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

SEGMENT = "semantic_segmentation/folder"
QUICK = {"train_cfg.max_epochs": 1, "explain": False, "visualizer": None}
TINY_UNET = {"model.backbone.stem_width": 4, "model.backbone.widths": (8,) * 8, "voxel_size": 0.25}


def site(seed, count=3000, length=6):
    """A floor, of class 2, with a wall, of class 6, along y."""
    points = np.random.default_rng(seed).random((count, 3)) * (6, length, 2)
    is_wall = np.arange(count) < count // 4
    points[is_wall, 0], points[~is_wall, 2] = 3, 0
    return PointCloud(points, {"classification": np.where(is_wall, 6, 2)})


def splits(kind, root, names=("train", "test"), **settings):
    return [kind(root=root, split=name, **settings) for name in names]


def points_of(dataset):
    return np.concatenate([dataset.scene(index).points for index in range(len(dataset))])


def count_shared_points(first, second):
    return int((KDTree(points_of(first)).query(points_of(second))[0] < 2e-3).sum())


def checkpoint_of(dataset, path):
    """With the record that training on `dataset` would leave."""
    backbone = {"type": "PointNet"}
    Checkpoint({"backbone": backbone}, {}, [], origin=dataset.origin()).save(path)
    return path


def test_turned_and_thinned_copies_stay_on_one_side(tmp_path):
    rng = np.random.default_rng(0)
    for kind in EXTENTS:
        for number in range(5):
            points = shape(kind, rng, 1024)
            for copy in range(4):
                turn = Rotation.from_euler("z", rng.uniform(-0.1, 0.1))
                path = tmp_path / kind / f"{number}_{copy}.ply"
                io.write(path, turn.apply(rng.permutation(points)[:1000]))
    train, test = ({n[:-6] for n in dataset.ids} for dataset in splits(FolderDataset, tmp_path))
    assert (len(train), len(test)) == (12, 3) and not train & test


def test_meshes_of_one_family_are_not_copies(tmp_path):
    for number in range(20):
        trimesh.creation.cylinder(0.3, 1 + number / 100).export(tmp_path / f"{number}.stl")
    (tmp_path / "labels.csv").write_text("".join(f"{n}.stl,{n}\n" for n in range(20)))
    train, test = splits(FolderDataset, tmp_path, label_type="number")
    assert (len(train), len(test)) == (16, 4)
    final = checkpoint_of(train, tmp_path / "final.pth")
    later = FolderDataset(tmp_path, "test", label_type="number", test_share=None, learned_by=final)
    assert later.ids == test.ids


@pytest.mark.usefixtures("no_report")
def test_learned_files_are_not_scored_after_process_even_by_a_subclass(tmp_path):
    @DATASETS.register_module(force=True)
    class RenamedFolder(FolderDataset):
        pass

    rng = np.random.default_rng(0)
    for kind in EXTENTS:
        for number in range(10):
            io.write(tmp_path / "data" / kind / f"{number}.ply", shape(kind, rng, 256))
    options, run = {"dataset.type": "RenamedFolder"}, tmp_path / "run"
    recipe, data = "classification/folder", tmp_path / "data"
    apis.train(recipe, data=data, work_dir=run, cfg_options=SMALL | QUICK | options)
    apis.process(data, small := tmp_path / "small", downsample=255, sampling="uniform")
    scored = FolderDataset(small, "test", test_share=None, learned_by=run / "final.pth").ids
    assert scored == [row["file"] for row in rows(run / "split.csv") if row["split"] == "test"]
    options["dataset.split_seed"] = 5
    apis.test(recipe, run / "final.pth", data=small, work_dir=tmp_path / "t", cfg_options=options)
    assert len(read(tmp_path / "t/details.json")["right"]) == 6
    assert read(tmp_path / "t/run.json")["config"]["evaluation"]["test"]["test_share"] is None


def test_a_scan_in_two_formats_is_scored_once_and_not_trained_on(tmp_path):
    for number in range(5):
        for suffix in ("las", "ply"):
            cloud = site(number)
            points = cloud.points.round(3) if suffix == "las" else cloud.points
            io.write(tmp_path / f"{number}.{suffix}", PointCloud(points, cloud.fields))
    train, test = splits(SceneFolder, tmp_path)
    assert len(test) == 1 and test.ids[0][0] not in {name[0] for name in train.ids}


def test_of_scans_that_all_overlap_a_strip_is_held_out_of_every_one(tmp_path):
    whole = site(0, 20_000)
    for number in range(5):
        inside = abs(whole.points[:, 1] - 2.75 - 0.1 * number) < 2.75
        io.write(tmp_path / f"{number}.ply", whole.select(np.flatnonzero(inside)))
    train, test = splits(SceneFolder, tmp_path)
    assert len(points_of(test)) > 3000 and count_shared_points(train, test) == 0


@pytest.mark.parametrize("folders", [["."] * 5, ["train", "train", "test", "train", "train"]])
def test_the_buffer_that_tiles_share_is_not_scored(tmp_path, folders):
    whole = site(0, 40_000, length=30)
    for number, folder in enumerate(folders):
        inside = abs(whole.points[:, 1] - 3 - 6 * number) < 3.5
        io.write(tmp_path / "data" / folder / f"{number}.ply", whole.select(np.flatnonzero(inside)))
    train, test = splits(SceneFolder, tmp_path / "data")
    assert (len(train), len(test)) == (4, 1) and count_shared_points(train, test) == 0
    assert len(points_of(test)) > 6000
    fit, val = splits(SceneFolder, tmp_path / "data", ("fit", "val"))
    assert count_shared_points(fit, val) == 0

    later = {"split": "test", "test_share": None}
    later["learned_by"] = checkpoint_of(train, tmp_path / "final.pth")
    assert np.array_equal(points_of(SceneFolder(tmp_path / "data", **later)), points_of(test))
    (tmp_path / "alone").mkdir()
    shutil.copy(test.source(0), tmp_path / "alone")
    alone = SceneFolder(tmp_path / "alone", **later)
    assert len(points_of(alone)) > 5000 and count_shared_points(train, alone) == 0


def test_a_learned_strip_is_not_scored_in_a_thinned_copy_of_its_scan(tmp_path):
    whole = site(0, 10_000, length=30)
    io.write(tmp_path / "a.ply", whole)
    io.write(tmp_path / "thinned.ply", whole.select(np.arange(0, 10_000, 2)))
    train = SceneFolder(tmp_path / "a.ply")
    final = checkpoint_of(train, tmp_path / "final.pth")
    test = SceneFolder(tmp_path / "thinned.ply", split="test", test_share=None, learned_by=final)
    assert len(points_of(test)) > 800 and count_shared_points(train, test) == 0


@pytest.mark.parametrize("by", ["column", "folder"])
@pytest.mark.parametrize("seed", range(3))
def test_the_objects_of_a_group_stay_together(tmp_path, by, seed):
    rng, lines = np.random.default_rng(0), ["file,group"]
    for kind in EXTENTS:
        for specimen in range(5):
            for view in range(3):
                folder = f"group={kind}{specimen}/" if by == "folder" else ""
                name = f"{kind}/{folder}{specimen}_{view}.ply"
                io.write(tmp_path / name, shape(kind, rng))
                lines.append(f"{name},{kind}{specimen}")
    if by == "column":
        (tmp_path / "labels.csv").write_text("\n".join(lines))
    for names in (("train", "test"), ("fit", "val")):
        first, second = splits(FolderDataset, tmp_path, names, split_seed=seed)
        assert not {name[:-6] for name in first.ids} & {name[:-6] for name in second.ids}
        assert Counter(second.class_names().tolist()) == dict.fromkeys(EXTENTS, 3)


def test_a_drive_with_every_class_is_held_out_whole(tmp_path):
    for drive in range(5):
        write_classes(tmp_path / f"group=drive{drive}", 2, seed=drive)
    test = FolderDataset(tmp_path, "test")
    assert len(test) == 6 and len({name.split("/")[0] for name in test.ids}) == 1


def test_the_scans_of_a_group_stay_together(tmp_path):
    lines = ["file;group"]
    for number in range(10):
        io.write(tmp_path / f"{number}.ply", site(number, 500))
        lines.append(f"{number}.ply;drive {number % 5}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    first, second = (int(name[0]) for name in SceneFolder(tmp_path, split="test").ids)
    assert second == first + 5


@pytest.mark.usefixtures("no_report")
def test_predicted_scans_are_labels_only_once_they_are_corrected(tmp_path):
    for number in range(3):
        io.write(tmp_path / "data" / f"{number}.las", site(number))
        io.write(tmp_path / "raw" / f"{number}.las", site(number + 3).points)
    final, predicted = tmp_path / "run/final.pth", tmp_path / "predicted"
    apis.train(
        SEGMENT, data=tmp_path / "data", work_dir=final.parent, cfg_options=QUICK | TINY_UNET
    )
    apis.predict(final, tmp_path / "raw", predicted)
    apis.process(predicted, tmp_path / "thinned", downsample=2000, sampling="uniform")
    for folder in (predicted, tmp_path / "thinned"):
        with pytest.raises(PcsslError, match="pcssl's own predictions"):
            apis.test(SEGMENT, final, data=folder, work_dir=tmp_path / "test")
    train, test = splits(SceneFolder, [tmp_path / "data", predicted])
    assert sorted(train.ids + test.ids) == [f"data/{number}.las" for number in range(3)]

    corrected = laspy.read(predicted / "0.las")
    corrected.classification = site(3).fields["classification"]
    corrected.write(predicted / "0.las")
    assert SceneFolder(predicted, test_share=0).ids == ["0.las"]


def write_prediction(path, text):
    path.write_text(text)
    seal(path, Origin("predict"))
    return path


def test_a_predicted_table_of_any_task_is_neither_a_cloud_nor_a_list_of_labels(tmp_path):
    write_prediction(tmp_path / "directions.csv", "file,x,y,z\na.ply,0,0,1\nb.ply,0,1,0\n")
    write_prediction(tmp_path / "ages.csv", "file,age\na.ply,3\nb.ply,4\n")
    write_prediction(tmp_path / "values.csv", "file,value\na.ply,3\nb.ply,4\n")
    write_prediction(tmp_path / "labelled_scan.csv", "x,y,z,label\n0,0,1,2\n0,1,0,3\n")
    (tmp_path / "measured.csv").write_text("file,value\na.ply,3\nb.ply,5\n")
    contents = find_clouds(tmp_path)
    assert (contents.clouds, contents.sheets) == (["labelled_scan.csv"], ["measured.csv"])


def test_predicted_lists_and_boxes_are_recognised_under_another_name(tmp_path):
    for name in "ab":
        io.write(tmp_path / "data" / f"{name}.ply", site(ord(name), 300).points)
    header = "file,label,score,x,y,z,length,width,height,yaw"
    for kind, name, text in (
        (BoxFolder, "a.boxes.csv", f"{header}\na.ply,car,0.9,3,3,1,2,2,2,0\n"),
        (FolderDataset, "labels.csv", "file,label,score\na.ply,car,0.9\nb.ply,van,0.8\n"),
    ):
        copy = shutil.copy(write_prediction(tmp_path / "out.csv", text), tmp_path / "data" / name)
        with pytest.raises(PcsslError, match="pcssl's own predictions"):
            kind(root=tmp_path / "data")
        copy.write_text(text.replace("car", "bus"))
        assert "bus" in kind(root=tmp_path / "data", test_share=0).classes
    write_prediction(tmp_path / "nothing_found.txt", "")
    (tmp_path / "no_objects.txt").touch()
    assert not is_prediction(tmp_path / "no_objects.txt")


def test_overlap_with_the_pre_training_data_is_counted_and_told(tmp_path, log):
    for number in range(5):
        io.write(tmp_path / "data" / f"{number}.ply", site(number, 600))
    data, pre, run = (tmp_path / name for name in ("data", "pre", "run"))
    options = QUICK | TINY_UNET | {"dataset.test_share": 0}
    apis.train("masked_scene_contrast/folder", data=data, work_dir=pre, cfg_options=options)
    options = QUICK | {"stages.scratch": None}
    apis.train(SEGMENT, data=data, work_dir=run, pretrained=pre / "final.pth", cfg_options=options)
    sentence = "1 of 1 scored scans was in the pre-training data"
    assert sentence in (run / "run.log").read_text()
    assert sentence in (run / "report.html").read_text()
    apis.test(SEGMENT, run / "final.pth", data=data, work_dir=tmp_path / "test")
    assert sentence in (tmp_path / "test/report.html").read_text()


def test_pre_training_overlap_counts_copies_of_objects_and_no_others(tmp_path):
    test = FolderDataset(write_classes(tmp_path / "labelled"), "test")
    write_classes(tmp_path / "pool", seed=1)
    io.write(tmp_path / "pool/moved.ply", test.read(0).points + 7)
    pool = FolderDataset(tmp_path / "pool", labelled=False, with_unlabelled=True)
    assert test.count_pretrained_on(Checkpoint.load(checkpoint_of(pool, tmp_path / "pre.pth"))) == 1
