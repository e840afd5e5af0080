"""Sonata's targets, views and image loss, and its encoder in the folder recipe."""

from dataclasses import replace

import numpy as np
import pytest
import scipy
import torch
from pcssl.projects.sonata import PrototypeHead
from pcssl.projects.sonata.views import draw_crops, mask_cubes
from scenes import room
from support import ROOT, read

import pcssl
from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch, PointCloud

pytestmark = pytest.mark.usefixtures("no_report")
TEACHER = dict(type="TransformersModel", name=str(ROOT / "tests/stored/v1_tasks/teacher"))


def scenes():
    return PointBatch.from_clouds([PointCloud(room(row, 600 + row)[0]) for row in range(2)])


def sonata(**settings):
    torch.manual_seed(0)
    backbone = dict(type="SonataEncoder", voxel_size=0.2, widths=(8, 8, 8), depths=(1, 1, 1))
    head = dict(type="PrototypeHead", hidden_width=16, width=8, prototypes=10)
    config = dict(type="Sonata", backbone=backbone | dict(head_width=4), head=head, level=1)
    return MODELS.build(config | settings)


def test_the_targets_are_those_of_three_sinkhorn_rounds():
    torch.manual_seed(0)
    head = PrototypeHead(5, 8, 6, prototypes=7, balanced_rows=12)
    parts = [head(torch.randn(count, 5)).detach() for count in (12, 0, 4)]
    cosines = head.cosines(torch.cat(parts)).detach()
    plan = np.exp(cosines.double().numpy() / 0.05)
    for _ in range(3):
        plan /= plan.sum(axis=0)
        plan /= plan.sum(axis=1, keepdims=True)
    targets = (cosines / 0.05 + head.balance(parts, 0.05)).softmax(dim=1)
    np.testing.assert_allclose(targets, plan, atol=1e-5)


def test_a_view_is_a_ball_about_a_point_of_the_principal_one():
    batch, shares = scenes(), [(0.5, 0.5), (0.4, 0.4), (0.1, 0.1), (0.1, 0.1)]
    views = draw_crops(batch, BatchGenerator(0, [0, 1]), shares, most=500)
    tree = scipy.spatial.KDTree(points := batch.coords[600:].numpy())
    principal, covered = set((views[0][1] - 600).tolist()), set()
    for number, count in enumerate((250, 200, 50, 50)):
        rows = set((views[number][1] - 600).tolist())
        centers = {n for n in rows if set(tree.query(points[n], count)[1]) == rows}
        assert centers & principal - covered
        covered |= rows if number > 1 else set()


def test_masks_are_whole_cubes_and_only_their_points_move():
    batch = scenes()
    moved, masked = mask_cubes(batch, BatchGenerator(0, [0, 1]), 0.5, 0.7, 0.01)
    assert torch.equal((moved.coords != batch.coords).any(dim=1), masked)
    cubes = np.unique(np.floor(batch.coords[:600].numpy() / 0.5), axis=0, return_inverse=True)[1]
    shares = np.bincount(cubes, masked[:600]) / np.bincount(cubes)
    assert set(shares) == {0, 1} and shares.mean() == pytest.approx(0.7, abs=0.1)


def test_the_teacher_follows_on_a_cosine():
    task = sonata(momentum=(0.5, 1.0))
    before = task.teacher.mask_token.clone()
    task.backbone.mask_token.data += 1
    task.progress = 0.5
    task.after_step()
    torch.testing.assert_close(task.teacher.mask_token, before + 0.25)


def with_photos(batch, side):
    rng = np.random.default_rng(0)
    pixels = torch.tensor(rng.random((len(batch.coords), 4))).float()
    pixels[::3, :2], pixels[600:] = -1, -1
    photos = torch.tensor(rng.random((2, 2, 3, side, side))).float()
    return replace(batch, channels={"pixels": pixels}, fields={"photos": photos})


def test_the_image_loss_compares_each_patchs_voxels_with_its_token():
    task = sonata(images=dict(type="ImageDistillation", teacher=TEACHER, level=0)).eval()
    images = task.images
    batch = with_photos(scenes(), 2 * images.teacher.patch_size)
    levels = task.backbone.encode_levels(batch)
    features, voxels = task.backbone(batch).levels[0].features, levels[0].rows
    errors = []
    for photo, tokens in enumerate(images.teacher.with_map(batch.fields["photos"][0])[1]):
        pixels, members = batch.channels["pixels"][:, 2 * photo :][:, :2], {}
        for voxel in voxels[pixels[:, 0] >= 0].unique():
            place = pixels[(voxels == voxel) & (pixels[:, 0] >= 0)].mean(dim=0)
            members.setdefault(tuple((2 * place).long().tolist()), []).append(features[voxel])
        for (row, column), rows in members.items():
            pair = torch.stack([images.linear(torch.stack(rows).mean(0)), tokens[:, row, column]])
            errors.append(1 - torch.corrcoef(pair)[0, 1])
    losses, is_shown = images(batch, levels, 2)
    assert is_shown.tolist() == [True, False]
    torch.testing.assert_close(losses[0], 10 * torch.stack(errors).mean())


def test_images_take_half_of_the_loss_and_a_scene_without_any_keeps_its_own():
    plain = sonata(shared_targets=True).eval()
    task = sonata(shared_targets=True, images=dict(type="ImageDistillation", teacher=TEACHER))
    batch = with_photos(scenes(), 2 * task.images.teacher.patch_size).select([1])
    wanted, losses = (model.eval().loss(batch, BatchGenerator(0, [0])) for model in (plain, task))
    torch.testing.assert_close(losses["local_loss"], wanted["local_loss"] / 2)
    torch.testing.assert_close(sum(losses.values()), sum(wanted.values()))
    with pytest.raises(PcsslError, match="photos"):
        task.loss(scenes(), BatchGenerator(0, [0, 1]))


@pytest.fixture(scope="module")
def site(published, tmp_path_factory):
    """Rooms with neither colour nor normals, and a stand-in of Utonia."""
    folder = tmp_path_factory.mktemp("site")
    for row, split in enumerate(("train", "test")):
        points, codes = room(row, 1500)
        io.write(folder / f"rooms/{split}/{row}.ply", PointCloud(points / 6, {"class": codes}))
    torch.save(published("utonia_encoder"), folder / "theirs.pth")
    apis.convert(folder / "theirs.pth", folder / "utonia.pth")
    return folder


@pytest.mark.parametrize(
    ("options", "trained"),
    [
        ({"model.frozen": True}, ()),
        ({"model.frozen": True, "model.backbone.decoder_widths": [18] * 4}, ("decoder.",)),
        ({"model.adapter.type": "LoRA"}, (".down.", ".up.")),
        ({}, ("",)),
    ],
    ids=["frozen", "decoder", "lora", "full"],
)
def test_a_released_encoder_serves_the_folder_recipe(site, tmp_path, options, trained):
    options = options | {"train_cfg.max_epochs": 2, "stages.scratch": None, "explain": False}
    start, final = site / "utonia.pth", tmp_path / "run/final.pth"
    apis.train(
        "semantic_segmentation/folder",
        data=site / "rooms",
        pretrained=start,
        work_dir=final.parent,
        cfg_options=options | {"model.turns": 1},
    )
    before = pcssl.load_encoder(start).backbone.state_dict()
    for name, weight in pcssl.load_encoder(final).backbone.state_dict().items():
        is_kept = torch.equal(weight, before.get(name.replace(".base.", "."), weight + 1))
        assert is_kept != any(part in name for part in trained) or name == "mask_token", name
    assert Checkpoint.load(final).data_info.license == "CC-BY-NC-4.0"
    (scan,) = apis.predict(final, site / "rooms/test/1.ply").rows
    accuracy = 100 * np.mean(scan.labels == room(1, 1500)[1])
    assert accuracy == pytest.approx(read(final.with_name("metrics.json"))["accuracy"], abs=1)
