"""Sonata's and Utonia's encoders against the outputs of the authors' code."""

import numpy as np
import pytest
import torch
from support import assert_agrees, count_parameters, golden, refusal

import pcssl
from pcssl import apis, io, ops
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.datasets import ProceduralRooms
from pcssl.datasets.scenes.scannet import CLASSES
from pcssl.datasets.transforms import RoomWindow
from pcssl.models.backbones import SonataEncoder
from pcssl.models.backbones.serialized import chunks_along
from pcssl.ops.filtering.surfaces import scan_normals
from pcssl.structures import PointBatch, PointCloud

CASES = ["sonata_encoder", "utonia_encoder"]


@pytest.fixture
def converted(published, tmp_path):
    def convert(case, *options, name="theirs.pth"):
        torch.save(published(case) if isinstance(case, str) else case, tmp_path / name)
        assert main(["convert", *map(str, (tmp_path / name, tmp_path / "ours.pth", *options))]) == 0
        return tmp_path / "ours.pth"

    return convert


def room_of(expected, *names):
    arrays = {"color": expected["colors"].numpy() / 255, "normal": expected["normals"].numpy()}
    fields = {name: arrays[name] for name in names or arrays}
    return PointCloud(expected["points"].double().numpy(), fields)


def per_point(checkpoint, cloud, folder):
    io.write(folder / "room.ply", cloud)
    return torch.tensor(apis.embed(checkpoint, folder / "room.ply", per_point=True).embeddings)


@pytest.mark.parametrize("case", CASES)
def test_every_step_agrees_with_the_authors(shared, converted, case):
    expected, encoder = golden(shared, case), pcssl.load_encoder(converted(case))
    (tile,) = encoder.preprocessing.window.tiles(room_of(expected))
    batch, backbone = PointBatch.from_clouds([tile.cloud]), encoder.backbone
    places = torch.from_numpy(tile.places[tile.rows.argsort()])
    assert_agrees(backbone.point_inputs(batch)[places][:128], expected["inputs_first_128"])
    mask = torch.empty_like(expected["mask"]).index_copy_(0, places, expected["mask"])
    with torch.no_grad():
        levels, masked = backbone.encode_levels(batch), backbone.encode_levels(batch, masked=mask)
    grid, voxels = levels[0].grid, levels[0].rows[places]
    assert torch.equal(grid.cells[voxels, 1:], expected["cells"].long())
    for curve, order in enumerate(expected["orders"].long()):
        assert torch.equal(chunks_along(grid, curve, 10_000, True).groups[0][0], voxels[order])
    assert [len(level.grid) for level in levels] == expected["level_sizes"].tolist()
    assert_agrees(levels[-1].coords * backbone.xyz_scale, expected["last_coords"])
    assert_agrees(levels[-1].features, expected["last_features"])
    assert_agrees(masked[-1].features, expected["masked_last_features"])


@pytest.mark.parametrize("case", CASES)
def test_embed_gives_the_authors_upcast_features(shared, converted, tmp_path, case, capsys):
    expected, checkpoint = golden(shared, case), converted(case)
    io.write(tmp_path / "room.ply", room_of(expected))
    command = [
        "embed",
        checkpoint,
        tmp_path / "room.ply",
        "--per-point",
        "--out",
        tmp_path / "x.npz",
    ]
    assert main(list(map(str, command))) == 0
    features = torch.from_numpy(np.load(tmp_path / "x.npz")["embeddings"])
    assert_agrees(features[:128], expected["upcast_first_128"])


def test_the_scannet_head_labels_a_room(shared, published, converted, tmp_path, capsys):
    expected, head = golden(shared, "sonata_encoder"), tmp_path / "head.pth"
    torch.save(published("sonata_linear_head"), head)
    assert "--head" in refusal(capsys, "convert", head, tmp_path / "alone.pth")
    io.write(tmp_path / "room.ply", room_of(expected))
    checkpoint = converted("sonata_encoder", "--head", head)
    (scan,) = apis.predict(checkpoint, tmp_path / "room.ply", tmp_path / "out.ply").rows
    scores, best = expected["logits_first_128"].softmax(dim=1).max(dim=1)
    assert scan.labels[:128].tolist() == [list(CLASSES)[index] for index in best]
    np.testing.assert_allclose(scan.confidence[:128], scores, atol=1e-4)
    torch.save(published("utonia_encoder"), tmp_path / "utonia.pth")
    line = refusal(capsys, "convert", tmp_path / "utonia.pth", tmp_path / "u.pth", "--head", head)
    assert "[20, 198]" in line


@pytest.mark.parametrize(
    ("case", "count", "width"),
    [("sonata_full_size", 108_461_376, 1232), ("utonia_full_size", 137_253_744, 1386)],
)
def test_full_size_files_load_whole(converted, case, count, width):
    backbone = pcssl.load_encoder(converted(case)).backbone
    assert (count_parameters(backbone), backbone.level_widths[0]) == (count, width)


def test_a_training_checkpoint_gives_its_student(published, converted):
    student, teacher = (published("sonata_full_size", seed)["state_dict"] for seed in (0, 1))
    state = {
        f"module.{role}.backbone.{key}": value
        for role, tensors in (("teacher", teacher), ("student", student))
        for key, value in tensors.items()
        if not key.startswith(("enc.enc2", "enc.enc3", "enc.enc4"))
    }
    backbone = pcssl.load_encoder(converted({"state_dict": state, "epoch": 3})).backbone
    assert torch.equal(backbone.stem[0].weight, student["embedding.stem.linear.weight"])
    assert (backbone.widths, backbone.curves) == ((48, 96), [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("layer_scale", 1e-5),
        ("enable_rpe", True),
        ("stride", (2, 4, 2, 2)),
        ("enc_patch_size", (128, 128, 64, 128, 128)),
        ("order", ("z", "spiral")),
        ("of_a_later_version", 3),
    ],
)
def test_a_setting_that_the_encoder_lacks_is_named(published, tmp_path, capsys, key, value):
    contents = published("sonata_encoder")
    contents["config"][key] = value
    torch.save(contents, tmp_path / "theirs.pth")
    assert f"{key}=" in refusal(capsys, "convert", tmp_path / "theirs.pth", tmp_path / "ours.pth")


def test_missing_colour_is_zeros_only_where_training_had_that(shared, converted, tmp_path):
    expected = golden(shared, "sonata_encoder")
    grey, checkpoint = room_of(expected, "normal"), converted("sonata_encoder")
    with pytest.raises(apis.BadFilesError, match="'color'"):
        per_point(checkpoint, grey, tmp_path)
    checkpoint.unlink()
    checkpoint = converted("sonata_encoder", name="concerto_base.pth")
    encoder = pcssl.load_encoder(checkpoint)
    black = grey.with_fields(color=np.zeros((len(grey), 3), np.float32))
    (tile,) = encoder.preprocessing.window.tiles(black)
    wanted = encoder.point_features(PointBatch.from_clouds([tile.cloud]))[tile.places]
    assert_agrees(per_point(checkpoint, grey, tmp_path)[tile.rows], wanted)
    assert Checkpoint.load(checkpoint).data_info.license == "CC-BY-NC-4.0"


def test_missing_normals_are_estimated(shared, converted, tmp_path):
    bare = room_of(golden(shared, "sonata_encoder"), "color")
    checkpoint = converted("sonata_encoder")
    given = bare.with_fields(normal=scan_normals(bare.points).astype(np.float32))
    assert_agrees(per_point(checkpoint, bare, tmp_path), per_point(checkpoint, given, tmp_path))


def test_estimated_normals_lie_on_the_side_of_a_real_meshs(shared):
    from trimesh import Trimesh

    room = io.read(shared / "data/layouts/scannet/scans/scene0000_00/scene0000_00_vh_clean_2.ply")
    truth = Trimesh(room.points, room.faces, process=False).vertex_normals
    assert ((scan_normals(room.points) * truth).sum(axis=1) > 0).mean() > 0.83


def test_outdoors_the_ground_and_roofs_face_up():
    xy = np.random.default_rng(0).uniform(0, 40, (6000, 2))
    points = np.c_[xy, 0.1 * xy[:, 0] + 12 * (xy.min(axis=1) > 25)]
    assert (scan_normals(points)[:, 2] > 0.9).mean() > 0.99


def test_a_far_stray_does_not_move_a_rooms_frame():
    room = ProceduralRooms(num_points=20_000).read(0).points
    origins = [
        next(RoomWindow(0.02).tiles(PointCloud(points))).origin
        for points in (room, np.r_[room, [room[0] - (0, 0, 9)]])
    ]
    wanted = np.r_[(room.min(axis=0) + room.max(axis=0))[:2] / 2, room[:, 2].min()]
    np.testing.assert_allclose(origins, [wanted] * 2)


@pytest.mark.parametrize("decoder_widths", [(), (12, 12)])
def test_a_cloud_gets_the_same_features_in_any_batch(decoder_widths):
    torch.manual_seed(0)
    backbone = SonataEncoder(
        (12, 12, 18), (4, 1, 1), 6, 32, voxel_size=0.1, rope_base=10, decoder_widths=decoder_widths
    ).eval()
    small, large = torch.rand(300, 3), 9 * torch.rand(400, 3) - 4
    alone = backbone(PointBatch(small, (300,)))
    joined = backbone(PointBatch(torch.cat([large, small]), (400, 300)))
    assert len(alone.levels[0].features) == len(ops.voxelize(small[None], 0.1)[0])
    assert [level.features.shape[1] for level in alone.levels] == list(backbone.level_widths)
    torch.testing.assert_close(joined.pooled[1], alone.pooled[0], atol=1e-5, rtol=1e-4)
