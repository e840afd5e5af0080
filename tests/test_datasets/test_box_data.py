"""Datasets with boxes, and users' files of them."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from boxes import HEADER, counts, inside, room, write_folder, write_once

from pcssl import io, ops
from pcssl.datasets import (
    KITTI,
    ONCE,
    SUNRGBD,
    BoxFolder,
    ProceduralRoomBoxes,
    ProceduralRooms,
    ProceduralSweeps,
    ScanNet,
    ScanNetBoxes,
    SceneFolder,
)
from pcssl.datasets.loading import collate
from pcssl.errors import PcsslError
from pcssl.io.box_files import read_box_file
from pcssl.io.finding import find_clouds
from pcssl.io.kitti import Labels
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator

WINDOW = [dict(type="SceneWindow", voxel_size=0.05, side=2048)]


@pytest.fixture
def layouts(shared):
    return shared / "data/layouts"


def test_scannets_boxes_hold_their_instances_and_the_raw_form_gives_the_same(layouts):
    boxed, plain = (
        kind(root=layouts / "scannet", test_rooms=()) for kind in (ScanNetBoxes, ScanNet)
    )
    for index in range(0, len(boxed), 4):
        boxes, scene = boxed.scene(index).boxes, plain.scene(index)
        holds = ops.points_in_boxes(torch.tensor(scene.points), boxes.values, 1e-5)
        labels = torch.tensor(scene.fields["label"]) - 2
        assert (holds & (labels[:, None] == boxes.labels)).any(dim=1)[labels >= 0].all()
    raw = ScanNetBoxes(root=layouts / "scannet", test_rooms=(), form="raw").scene(0).boxes
    torch.testing.assert_close(raw.values, boxed.scene(0).boxes.values, atol=1e-5, rtol=0)
    assert raw.labels.equal(boxed.scene(0).boxes.labels) and boxed.classes == plain.classes[2:]


@pytest.mark.parametrize("split", ["train", "test"])
def test_sun_rgbds_boxes_hold_the_points_that_votenet_gave_votes(split, layouts):
    dataset = SUNRGBD(layouts / "sunrgbd", split=split)
    scene, votes = dataset.scene(0), np.load(dataset.source(0).replace("_pc.npz", "_votes.npz"))
    holds = ops.points_in_boxes(torch.tensor(scene.points), scene.boxes.values).any(dim=1)
    assert (holds.numpy() != votes["point_votes"][:, 0]).sum() <= 2 < 1000 < holds.sum()


def test_kittis_boxes_fit_their_points_and_survive_the_result_format(layouts, tmp_path):
    dataset = KITTI(layouts / "kitti", test_frames=())
    assert [counts(dataset.scene(row)).min() >= 9 for row in range(3)] == [True] * 3
    assert counts(dataset.scene(0))[0] > 300 and len(dataset.scene(0)) < 25_000
    for row in range(3):
        labels, calibration = dataset.labels_of(row), dataset.calibration(row)
        values = calibration.to_lidar(labels.in_camera)
        text = calibration.results(labels.types, values, np.ones(len(values)))
        (tmp_path / "result.txt").write_text(text)
        again = Labels.read(tmp_path / "result.txt")
        assert again.types == labels.types and abs(again.in_camera - labels.in_camera).max() < 1e-4
        assert abs(again.in_image - labels.in_image).max() < 11  # the labels' are drawn by eye
        lines = (layouts / f"kitti/training/label_2/00000{row}.txt").read_text().splitlines()
        for ours, theirs in zip(text.splitlines(), lines, strict=False):
            assert float(ours.split()[3]) == pytest.approx(float(theirs.split()[3]), abs=0.02)
    assert [KITTI(layouts / "kitti", split=e).ids for e in ("train", "test")] == [
        ["000000", "000001"],
        ["000002"],
    ]


@pytest.mark.parametrize("kind", [ScanNetBoxes, SUNRGBD, KITTI])
def test_real_boxes_keep_their_points_under_augmentation(kind, layouts):
    name = kind.__name__.removesuffix("Boxes").lower()
    rooms = dict(test_rooms=()) if kind is ScanNetBoxes else {}
    batch = collate([kind(root=layouts / name, preprocessing=WINDOW, **rooms)[0, 7]])
    (before,), generator = inside(batch, 0), BatchGenerator(1, [0])
    for each in ("Flip", "Rotate", "Scale", "Shift"):
        batch = TRANSFORMS.build(dict(type=f"Random{each}"))(batch, generator)
    (after,) = inside(batch)
    assert before.sum(dim=0).min() > 20 and (after | ~before).all()
    assert after.sum() < 1.01 * before.sum()


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("label_2", "1.41 1.58", "1.41 0", r"Line 2 of .*000002.txt has a box of 1.41 × 0 × 4.36"),
        ("label_2", "Car", "car", r"Line 2 of .*000002.txt has the unknown class 'car'.*'Car'"),
        ("label_2", " -1.58", "", r"Line 2 of .*000002.txt has 14 fields"),
        ("label_2", "34.38", "nan", r"Line 2 of .*000002.txt has a field that is no finite"),
        ("calib", "R0_rect", "R1", r"calib/000002.txt has no line R0_rect"),
        ("calib", "P2: 7.215377000000e+02", "P2:", r"Line 3 of .*calib/000002.txt should be"),
        (
            "calib",
            None,
            None,
            r"Line 1 of .*label_2/000002.txt needs the calibration .*calib/000002",
        ),
    ],
)
def test_a_fault_in_kitti_names_its_file_and_line(file, old, new, words, layouts, tmp_path):
    root = shutil.copytree(layouts / "kitti", tmp_path / "kitti", copy_function=shutil.copyfile)
    path = root / "training" / file / "000002.txt"
    path.parent.chmod(0o755)
    path.write_text(path.read_text().replace(old, new)) if old else path.unlink()
    with pytest.raises(PcsslError, match=words):
        KITTI(root, split="test").scene(0)


def test_kitti_takes_its_lists_and_is_never_split_at_random(tmp_path):
    (folder := tmp_path / "training/velodyne").mkdir(parents=True)
    for frame in range(60):
        (folder / f"{frame:06d}.bin").touch()
    with pytest.raises(PcsslError, match="frames of one drive"):
        KITTI(tmp_path)
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text("000004\r\n000009")
    assert KITTI(tmp_path, split="test").ids == ["000004", "000009"]


def test_once_has_labelled_frames_by_sequence_and_raw_ones_for_pre_training(tmp_path):
    root = write_once(tmp_path, beams=8, columns=300)
    assert [len(ONCE(root, split=e)) for e in ("train", "fit", "val", "test")] == [4, 2, 2, 2]
    assert len({name[:6] for name in ONCE(root, split="val").ids}) == 1
    scene, raw = ONCE(root).scene(0), ONCE(root, raw="raw_small")
    assert counts(scene).min() >= 1 and scene.fields["intensity"].shape == (len(scene),)
    assert len(raw) == len(set(raw.checksums())) == 3 and raw.scene(0).boxes is None
    with pytest.raises(PcsslError, match="can serve pre-training, but no detector"):
        raw.all_boxes()
    path = root / "data/000003/000003.json"
    path.write_text(path.read_text().replace("Car", "Tram", 1))
    with pytest.raises(PcsslError, match=r"Box 1 of the frame 1616100801 in .*3.json .* 'Tram'"):
        ONCE(root, split="test").all_boxes()


@pytest.mark.parametrize(
    ("row", "words"), [((1, 1, -1, 0, 0), "each side"), ((1, 1, 1, 0, 10), "class 10")]
)
def test_a_fault_in_an_array_names_its_row(row, words, tmp_path):
    (folder := tmp_path / "sunrgbd_pc_bbox_votes_50k_v1_train").mkdir()
    np.savez(folder / "000001_pc.npz", pc=np.ones((5, 6)))
    np.save(folder / "000001_bbox.npy", np.array([]))
    assert len(SUNRGBD(tmp_path).scene(0).boxes) == 0
    np.save(folder / "000001_bbox.npy", [[1] * 8, [0, 0, 0, *row]])
    with pytest.raises(PcsslError, match=rf"Row 2 of .*000001_bbox.npy .*{words}"):
        SUNRGBD(tmp_path).scene(0)


def test_generated_boxes_are_those_of_the_segmented_rooms_and_of_what_the_rays_hit():
    scene, boxed = ProceduralRooms(num_points=1500, max_noise=0).read(3), room(3)
    holds = ops.points_in_boxes(torch.tensor(scene.points), boxed.boxes.values, 1e-6)
    labels = torch.tensor(scene.fields["label"]) - 3
    assert (holds & (labels[:, None] == boxed.boxes.labels)).any(dim=1)[labels >= 0].all()
    assert np.array_equal(ProceduralRooms(num_points=1500).read(3).points, boxed.points)
    sweep = ProceduralSweeps().read(0)
    points = torch.tensor(sweep.points)
    assert ops.points_in_boxes(points, sweep.boxes.values, 0.1).sum(dim=0).min() >= 5
    # No ray passes through a car's body.
    cars = sweep.boxes[sweep.boxes.labels == 0]
    cores = cars.changed(cars.centers - cars.sizes * torch.tensor([0, 0, 0.15]), cars.sizes * 0.3)
    for share in torch.linspace(0.1, 0.98, 25):
        assert not ops.points_in_boxes(points * share, cores.values).any()


def test_pasted_objects_bring_their_points_touch_nothing_and_come_from_the_kept_scenes():
    settings = dict(train_size=6, columns=360, preprocessing=WINDOW, paste=dict(Car=25))
    dataset = ProceduralSweeps(**settings).subset(np.arange(3))
    dataset.collect_objects()
    plain, filled = dataset[0].cloud, dataset[0, 5].cloud
    assert len(filled.boxes) > len(plain.boxes) + 3 and counts(filled)[len(plain.boxes) :].min() > 3
    assert ops.box_iou(filled.boxes.values, filled.boxes.values, bev=True).triu(1).max() < 1e-9
    assert set(filled.boxes.sizes[:, 0].tolist()) <= set(dataset.all_boxes().sizes[:, 0].tolist())
    assert np.array_equal(filled.points, dataset[0, 5].cloud.points)


BOX = ("big car", (1.5, -2, 3, 4, 2, 1, -math.pi / 2))
ROW = "big car,1.5,-2,3,4,2,1,-1.5707963267949"
KEYS = dict(zip(HEADER.split(","), [BOX[0], *BOX[1]], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}",
        f"\ufeffsep=,\r\n{HEADER},,\r\n\r\n{ROW},,\r\n,,,,,,,\r\n",
        f"{HEADER}\n{ROW}".replace(",", ";").replace(".", ","),
        f"# Site 4\n# {HEADER}\n{ROW}\n# end".replace(",", "\t"),
        ROW,
        '1.5 -2  3 4 2 1 -1.5707963267949 "big car"',
        "id,Class,Yaw (deg),dx,dy,dz,Center X [m],Center Y [m],Center Z [m]\n"
        "7,big car,-90,4,2,1,1.5,-2,3",
        f"file,label,score,{HEADER[6:]}\na.ply,big car,0.5{ROW[7:]}",
        f"name,class_name,{HEADER[6:-3]}rotation_z,rotation_x\nobject 7,{ROW},0.01",
        f"label,x,y,z,h,w,l,yaw_deg\n{HEADER}\n{ROW}",
        f"label,x,y,z,dx,dy,dz,yaw,width,height\n{ROW},120,80",
        json.dumps([KEYS]),
        json.dumps({"a.ply": [KEYS | {"score": 0.5}]}),
    ],
)
def test_a_box_file_reads_alike_however_it_is_saved(text, tmp_path):
    (path := tmp_path / f"a.boxes.{'json' if text[0] in '[{' else 'csv'}").write_bytes(
        text.encode()
    )
    ((_, label, values),) = read_box_file(path)
    assert label == BOX[0] and values == pytest.approx(BOX[1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{HEADER}\n{ROW}\n\ncar,0,0,0,4,0,1,0", "Line 4 of .* has a box of 4 × 0 × 1"),
        (f"{HEADER}\ncar,0,0,nan,4,2,1,0", "Line 2 .* not finite"),
        (f"{HEADER}\ncar,0,0,0,4,2,1", "Line 2 .* has '' as yaw"),
        (f"{HEADER}\n,0,0,0,4,2,1,0", "Line 2 .* has no label"),
        (f"{HEADER}\ncar,0,0,0,4,2,1,90", "Line 2 .* call the column yaw_degrees"),
        (f"{HEADER}\ncar,0,5,0,0,4,2,1,0", "Line 2 .* has 9 values"),
        (f"{HEADER[:-3]}theta\n{ROW}", "has no yaw, unless that is 'theta'"),
        (f"{HEADER[:-3]}\n{ROW}", "has no yaw, unless that is 'its unnamed column'"),
        (f"{HEADER[:-3]}ry,rz\n{ROW},0", "is tilted by its ry"),
        (f"name,type,{HEADER[6:]}\na,{ROW}", "has a name and a type"),
        (f"{HEADER}\n{ROW}\nTotal{ROW[7:]}", "Line 3 .* sums up the others"),
        ("1 0 0 0 4 2 1 0", "Line 1 .* Start it with the header"),
        (f"file,{HEADER}\na,{ROW}\nb,{ROW}", "the boxes of 2 scans"),
    ],
)
def test_an_unclear_box_file_is_refused_by_its_line(text, words, tmp_path):
    (tmp_path / "a.boxes.csv").write_text(text)
    with pytest.raises(PcsslError, match=words):
        read_box_file(tmp_path / "a.boxes.csv")


def test_a_folder_pairs_scans_and_boxes_and_pre_training_holds_out_the_same(tmp_path):
    write_folder(tmp_path, ProceduralRoomBoxes(num_points=600), 6)
    (tmp_path / "0.boxes.csv").rename(tmp_path / "0.csv")
    (tmp_path / "1.boxes.csv").write_text("")
    (tmp_path / "2.boxes.csv").unlink()
    (tmp_path / "found.csv").write_text(f"file,{HEADER}\n2.ply,{ROW}")
    (tmp_path / "flow.csv").write_text("x,y,z,dx,dy,dz,label\n1,2,3,4,5,6,0")
    assert len(find_clouds(tmp_path).clouds) == 7
    (tmp_path / "flow.csv").unlink()
    train, test = (BoxFolder(root=tmp_path, split=split) for split in ("train", "test"))
    assert sorted(train.ids + test.ids) == [f"{row}.ply" for row in (0, 1, 3, 4, 5)]
    every = train.with_every_scan()
    assert [len(every.scene(every.ids.index(f"{n}.ply")).boxes) for n in (0, 1)] == [
        len(room(0, 600).boxes),
        0,
    ]
    assert sorted(SceneFolder(tmp_path, labelled=False).ids) == sorted([*train.ids, "2.ply"])

    before = every.checksums()
    (tmp_path / "1.boxes.csv").write_text(ROW.replace("big car", "Chair"))
    with pytest.raises(PcsslError, match=r"Line \d of .* differs only in letter case"):
        BoxFolder(root=tmp_path)
    (tmp_path / "1.boxes.csv").write_text(ROW)
    assert BoxFolder(root=tmp_path).with_every_scan().checksums() != before
    with pytest.raises(PcsslError, match=r"Line 1 of .*1.boxes.csv has the class 'big car'"):
        BoxFolder(root=tmp_path, classes=train.classes)
    (tmp_path / "1.ply").unlink()
    with pytest.raises(PcsslError, match=r"1.boxes.csv holds boxes, but no scan beside it"):
        BoxFolder(root=tmp_path)


def test_pre_training_holds_out_what_segmentation_and_detection_will_score(tmp_path):
    write_folder(tmp_path, ProceduralRoomBoxes(num_points=300), 10)
    for row in range(10):
        io.write(tmp_path / f"{row}.ply", ProceduralRooms(num_points=300).read(row))
    scored = set(SceneFolder(tmp_path, split="test").ids)
    for name in scored:
        (tmp_path / name).with_suffix(".boxes.csv").unlink()
    boxed = set(BoxFolder(root=tmp_path, split="test").ids)
    learned, probed = (SceneFolder(tmp_path, labelled=False, split=e) for e in ("train", "test"))
    assert len(learned) == 6 and not set(learned.ids) & (scored | boxed)
    assert set(probed.ids) == scored and learned.has_labels


def test_a_piece_has_the_boxes_whose_centres_lie_in_it(tmp_path):
    write_folder(tmp_path, ProceduralRoomBoxes(num_points=4000), 1)
    window = [dict(type="SceneWindow", voxel_size=0.1, side=24)]
    pieces = BoxFolder(root=tmp_path, test_share=0, preprocessing=window)
    assert len(pieces) > 3 and len(pieces.all_boxes().values.unique(dim=0)) == len(
        room(0, 4000).boxes
    )
    for piece in map(pieces.scene, range(len(pieces))):
        low, high = piece.points.min(axis=0) - 0.2, piece.points.max(axis=0) + 0.2
        assert all(((low < e) & (e < high))[:2].all() for e in piece.boxes.centers.numpy())


def test_one_scan_with_y_up_is_split_into_strips_that_share_no_box(tmp_path):
    scene = room(0, 3000)
    io.write(tmp_path / "a.npy", scene.points[:, [0, 2, 1]] * [1, 1, -1])
    rows = (
        scene.boxes.values[:, [0, 2, 1, 3, 5, 4, 6]] * torch.tensor([1, 1, -1, 1, 1, 1, 1])
    ).tolist()
    lines = [",".join(map(str, [*row, 1])) for row in rows]
    (tmp_path / "a.boxes.txt").write_text("\n".join(["x,y,z,dx,dy,dz,rotation_y,class", *lines]))
    sides = [
        BoxFolder(root=tmp_path / "a.npy", up_axis="y", test_share=0.4, split=e)
        for e in ("train", "test")
    ]
    values = torch.cat([each.scene(0).boxes.values for each in sides])
    assert sorted(values.tolist()) == sorted(scene.boxes.values.tolist())
    assert all(counts(each.scene(0)).min() > 20 for each in sides)
