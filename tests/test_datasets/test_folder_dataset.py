import os
import shutil
import unicodedata
from collections import Counter

import numpy as np
import pytest
import torch
import trimesh
from scans import EXTENTS, shape, write_classes, write_shapes

from pcssl import io
from pcssl.datasets import FolderDataset
from pcssl.datasets.loading import GlobalBatchSampler
from pcssl.errors import PcsslError
from pcssl.runtime.batch_split import BatchSplit
from pcssl.structures import PointCloud


def labelled(root, split="train", **settings):
    dataset = FolderDataset(root, split, **settings)
    return dict(zip(dataset.ids, dataset.class_names().tolist(), strict=True))


def everything(root, **settings):
    return FolderDataset(root, labelled=False, with_unlabelled=True, **settings)


def test_any_tree_gives_its_clouds_and_nothing_else(tmp_path):
    rng = np.random.default_rng(0)
    names = ["a.PLY", "deep/er/pièce n° 2.XyZ", "site 1/b.npy", "site 2/c.LAS"]
    written = [shape("ball", rng) for _ in names]
    for name, points in zip(names, written, strict=True):
        io.write(tmp_path / name, points)
    for name in ("._a.PLY", ".git/x.ply", "__MACOSX/a.ply", "Thumbs.db", "~$l.csv", "README.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\0junk")
    (tmp_path / "predictions.csv").write_text("file,label,score\na.PLY,x,0.5\n")
    np.savez(tmp_path / "all.npz", embeddings=np.ones((9, 8)), ids=np.arange(9))
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    dataset = everything(tmp_path)
    assert dataset.ids == names and dataset.labels is None
    for index, points in enumerate(written):
        np.testing.assert_allclose(dataset[index].cloud.points, points, atol=1e-8)


def test_a_fifth_of_each_class_is_held_out_but_never_its_last_file(tmp_path):
    for kind, name, count in (("ball", "many", 20), ("disc", "three", 3), ("rod", "one", 1)):
        write_shapes(tmp_path / name, kind, count)
    train, test = labelled(tmp_path), labelled(tmp_path, "test")
    assert Counter(train.values()) == {"many": 16, "three": 2, "one": 1}
    assert Counter(test.values()) == {"many": 4, "three": 1}
    assert len(train | test) == 24
    assert labelled(tmp_path, "test") == test != labelled(tmp_path, "test", split_seed=1)
    fit, val = labelled(tmp_path, "fit"), labelled(tmp_path, "val")
    assert fit | val == train and len(fit) + len(val) == len(train)


@pytest.mark.parametrize("seed", range(4))
def test_copies_in_any_format_order_and_place_stay_on_one_side(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for kind in EXTENTS:
        for number in range(5):
            points, stem = shape(kind, rng), tmp_path / kind / str(number)
            io.write(f"{stem}_a.npy", points)
            io.write(f"{stem}_b.ply", rng.permutation(points).astype(np.float32))
            np.savetxt(f"{stem}_c.txt", points + 5e6, fmt="%.3f")
    for one, other in (("train", "test"), ("fit", "val")):
        stems = [
            Counter(name.partition("_")[0] for name in labelled(tmp_path, split, split_seed=seed))
            for split in (one, other)
        ]
        assert not stems[0].keys() & stems[1].keys()
        assert list(stems[1].values()) == [1 if other == "test" else 3] * 3


@pytest.mark.parametrize("count", [30, 1000, 20_000])
def test_two_scans_of_one_shape_are_no_copies(tmp_path, count):
    rng = np.random.default_rng(count)
    for number in range(20):
        np.save(tmp_path / f"{number}.npy", rng.random((count, 3)))
    assert everything(tmp_path).folder.index.copies() == []


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_a_given_split_is_kept_less_its_copies_of_held_out_clouds(tmp_path, layout, log):
    def folder(split, kind):
        return tmp_path / layout.format(split=split, kind=kind)

    for seed, (split, count) in enumerate([("Train", 4), ("valid", 1), ("test", 2)]):
        for kind in EXTENTS:
            write_shapes(folder(split, kind), kind, count, seed)
    shutil.copy(folder("test", "rod") / "rod0.ply", folder("Train", "rod") / "leak.ply")
    for split, name, count in (("train", "Train", 4), ("val", "valid", 1), ("test", "test", 2)):
        found = labelled(tmp_path, split)
        assert all(name in file for file in found)
        assert Counter(found.values()) == dict.fromkeys(EXTENTS, count)
    assert everything(tmp_path).ids == list(labelled(tmp_path))
    assert "leak.ply" in log.text


@pytest.mark.parametrize(
    ("other", "held", "pretrained"),
    [("eval/{}", 6, 15), ("unlabelled", 3, 18), ("test", 3, 12), ("new/{}", None, 21)],
)
def test_what_lies_beside_train_is_never_taken_for_a_class(tmp_path, other, held, pretrained):
    for kind in EXTENTS:
        write_shapes(tmp_path / "train" / kind, kind, 5)
        write_shapes(tmp_path / other.format(kind), kind, 2, seed=1)
    assert len(everything(tmp_path)) == pretrained
    if held is None:
        with pytest.raises(PcsslError, match="a split or a class"):
            labelled(tmp_path)
        return
    for dataset in (FolderDataset(tmp_path, "test", labelled=each) for each in (True, False)):
        assert (dataset.classes, len(dataset)) == (list(EXTENTS), held)


def test_a_stray_test_folder_is_part_of_any_tree(tmp_path):
    for seed, folder in enumerate(("a", "b", "a/test")):
        write_shapes(tmp_path / folder, "ball", 2, seed)
    assert len(everything(tmp_path)) == len(everything(tmp_path / "a")) + 2 == 6


def test_a_csv_of_any_name_is_not_overlooked_nor_its_split_nor_a_cloud_like_it(tmp_path):
    paths = [path for n in (1, 2) for path in write_shapes(tmp_path / f"day{n}", "rod", 2, n)]
    cells = ["a,train", "b,train", "a,Test", "b,train"]
    lines = [f"{p.relative_to(tmp_path)},{own}\n" for p, own in zip(paths, cells, strict=True)]
    (tmp_path / "notes.csv").write_text("file,label,set\n" + "".join(lines))
    with pytest.raises(PcsslError, match=r"notes\.csv labels files otherwise"):
        labelled(tmp_path)
    assert labelled(tmp_path / "notes.csv", "test") == {"day2/rod0.ply": "a"}
    (tmp_path / "survey.csv").write_text("Name,Easting,Northing,Elevation,Class\np1,1,2,3,4\n")
    assert "survey.csv" in everything(tmp_path).ids


def test_a_mesh_is_its_own_copy_with_its_faces_in_any_order(tmp_path):
    mesh = trimesh.creation.cone(1, 2)
    mesh.export(tmp_path / "a.obj")
    faces = np.roll(np.random.default_rng(0).permutation(mesh.faces), 1, axis=1)
    trimesh.Trimesh(mesh.vertices, faces).export(tmp_path / "b.stl")
    trimesh.creation.cone(1, 2.1).export(tmp_path / "c.obj")
    assert everything(tmp_path).folder.index.originals == [0, 0, 2]


def test_a_class_may_be_called_train(tmp_path):
    for kind, name in zip(EXTENTS, ("bus", "car", "train"), strict=True):
        write_shapes(tmp_path / name, kind, 2)
    assert FolderDataset(tmp_path).classes == ["bus", "car", "train"]


CLEAN = [
    ["file", "label"],
    ["s/ball0.ply", "é 1"],
    ["s/ball1.npy", "007"],
    ["s/ball2.xyz", "a,b;c"],
]


@pytest.mark.parametrize(
    "text",
    [
        'file,label\ns/ball0.ply,é 1\ns/ball1.npy,007\ns/ball2.xyz,"a,b;c"\n',
        "\ufeffLabel;Note;File Name\r\né 1;;s\\ball0.ply\r\n;;\r\n007 ;x;./s/ball1.npy\r\n"
        '"a,b;c";;s/ball2.xyz\r\n;;s/ball3.pcd\r\n',
        "Scan labels\n# by J. Smith, v1.2\n\nPATH\tCLASS\ns/ball0.ply\te\u0301 1\n"
        "#s/old.ply\tx\ns/ball1.npy\t007\n"
        "s/ball2.xyz\ta,b;c\ns/ball1.npy\t007",
        'file,x,y,z,label\ns/ball0.ply,1,2,3,é 1\ns/ball1.npy,,,,007\ns/ball2.xyz,,,,"a,b;c"',
        's/ball0.ply, é 1\ns/ball1.npy, 007\ns/ball2.xyz, "a,b;c"\n',
        'file label\ns/ball0.ply "é 1"\ns/ball1.npy   007\ns/ball2.xyz a,b;c\n',
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "Mine.CSV"])
def test_a_csv_as_people_save_it_gives_the_same_labels(tmp_path, text, name):
    write_shapes(tmp_path / "s", "ball", 4)
    (tmp_path / name).write_bytes(text.encode())
    root = tmp_path if name == "labels.csv" else tmp_path / name
    assert labelled(root, test_share=0) == dict(CLEAN[1:])
    assert len(everything(root, test_share=0)) == 4


def test_class_numbers_and_gaps_read_as_they_were_meant(tmp_path):
    paths = write_shapes(tmp_path, "ball", 6)
    cells = ["1.0", "1", "1.0E+01", "#N/A", "NA", "02"]
    lines = [f"{path.name},{cell}\n" for path, cell in zip(paths, cells, strict=True)]
    (tmp_path / "labels.csv").write_text("file,label\n" + "".join(lines))
    assert list(labelled(tmp_path, test_share=0).values()) == ["1", "1", "10", "02"]
    (tmp_path / "labels.csv").write_text("object,kind\n" + "".join(lines))
    with pytest.raises(PcsslError, match=r"Line 1 .* file and label"):
        labelled(tmp_path)


def test_a_csv_finds_a_name_that_macos_stored_decomposed(tmp_path):
    stored = unicodedata.normalize("NFD", "é.ply")
    io.write(tmp_path / stored, np.eye(3))
    (tmp_path / "labels.csv").write_bytes("file,label\né.ply,x\n".encode())
    assert labelled(tmp_path) == {stored: "x"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"../out.ply,a", "outside its folder"),
        (b"/etc/out.ply,a", "outside its folder"),
        (b"C:\\out.ply,a", "outside its folder"),
        (b"ball0.ply,b", "Line 3 .* again"),
        (b"ball1.npy,A", "letter case"),
        (b"ball1.npy,a,b", "Line 3 .* does not fit"),
        (b"ball1.npy,caf\xe9", "UTF-8"),
        (b"gone.ply,a", "gone.ply does not exist"),
    ],
)
def test_a_faulty_csv_is_refused_with_the_cause(tmp_path, line, message):
    write_shapes(tmp_path / "in", "ball", 2)
    io.write(tmp_path / "out.ply", np.eye(3))
    (tmp_path / "in" / "labels.csv").write_bytes(b"file,label\nball0.ply,a\n" + line)
    with pytest.raises(PcsslError, match=message):
        FolderDataset(tmp_path / "in")


def test_pre_training_leaves_out_only_the_held_out_labels(tmp_path):
    paths = write_shapes(tmp_path, "ball", 14)
    lines = [f"{path.name},{number % 2}\n" for number, path in enumerate(paths[:10])]
    (tmp_path / "labels.csv").write_text("file,label\n" + "".join(lines))
    held = labelled(tmp_path, "test")
    assert len(held) == 2
    assert set(everything(tmp_path).ids) == {path.name for path in paths} - held.keys()


def test_files_are_parsed_once_until_they_change(tmp_path, monkeypatch):
    paths, opened, read = write_shapes(tmp_path / "s", "ball", 3), [], io.read
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        io, "read", lambda path, *a, **k: opened.append(path) or read(path, *a, **k)
    )
    first = everything(tmp_path / "s")[1].cloud.points
    everything(tmp_path / "s")[1]
    assert len(opened) == 3
    status = paths[1].stat()
    np.save(paths[1], -first)  # the same size, and the same time
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    dataset = everything(tmp_path / "s")
    assert (dataset[1].cloud.points == -first).all() and opened[3:] == [paths[1]]
    for entry in (tmp_path / "cache").rglob("*.npz"):
        entry.write_bytes(entry.read_bytes()[:200])
    assert (dataset[1].cloud.points == -first).all()


def test_workers_parse_as_one_process_does(tmp_path, monkeypatch):
    root = write_classes(tmp_path / "s", 4)
    (root / "rod" / "bad.ply").write_text("ply\n")
    alone = everything(root, skip_bad=True)
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("pcssl.datasets.objects._SPREAD_BYTES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(io, "read", None)  # so only another process can have read them
    spread = everything(root, skip_bad=True)
    assert spread.records() == alone.records() and spread.digests() == alone.digests()
    assert len(spread[11].cloud) == len(alone[11].cloud)


def test_meshes_are_sampled_large_clouds_thinned_and_all_turned_to_z_up(tmp_path):
    tall_in_y = trimesh.creation.box((1, 4, 2))
    tall_in_y.export(tmp_path / "a.glb")
    tall_in_y.export(tmp_path / "b.stl")
    colors = np.full((40_000, 3), 0.2, np.float32)
    points = np.random.default_rng(0).random((40_000, 3)) * (1, 4, 2)
    io.write(tmp_path / "c.ply", PointCloud(points, {"color": colors}))
    for up_axis, heights in ((None, [4, 2, 2]), ("y", [4, 4, 4]), ("z", [2, 2, 2])):
        dataset = everything(tmp_path, up_axis=up_axis)
        clouds = [dataset[index].cloud for index in range(3)]
        assert [round(np.ptp(cloud.points[:, 2])) for cloud in clouds] == heights
    sampled = everything(tmp_path, preprocessing=[dict(type="SamplePoints", count=64)])
    assert [len(sampled.read(row)) for row in range(3)] == [8192, 8192, 16_384]
    np.testing.assert_allclose(clouds[2].fields["color"], 0.2, atol=1e-4)
    with pytest.raises(PcsslError, match=r"a\.glb, b\.stl"):
        dataset.require_channels({"color": 3})


def test_columns_apply_to_the_files_that_name_none(tmp_path):
    points = np.random.default_rng(0).random((9, 3))
    np.savetxt(tmp_path / "a.txt", np.column_stack([np.arange(9), points]))
    np.savetxt(tmp_path / "b.csv", np.column_stack([points, np.ones(9)]), header="x y z w")
    for name in ("c.ply", "d.npy"):
        io.write(tmp_path / name, points)
    with pytest.raises(PcsslError, match=r"(?s)a\.txt.*--columns"):
        everything(tmp_path)
    dataset = everything(tmp_path, columns="id,x,y,z")
    assert all((dataset[index].cloud.points == points).all() for index in range(4))
    with pytest.raises(PcsslError, match=r"a\.txt"):
        everything(tmp_path, columns="id,x,y,z,i")


def test_balancing_follows_the_square_root_and_spares_even_classes():
    def epoch(labels):
        sampler = GlobalBatchSampler(len(labels), BatchSplit((4,)), 0, labels)
        return [index for batch in sampler for index, _ in batch]

    assert sorted(epoch(np.arange(3).repeat(12))) == list(range(36))
    labels = np.repeat([0, 1], [400, 4])
    assert np.bincount(labels[epoch(labels)])[1] == pytest.approx(404 * 2 / 22, abs=1)
