import math
from itertools import permutations

import numpy as np
import pytest
import rank_losses
import torch
import trimesh
from pcssl.projects.crosspoint import PictureJitter, ShapeNetRenders
from PIL import Image
from support import ROOT, SMALL_BACKBONES, read, two_ranks, weights
from teachers import save_transformers_model
from torchvision.transforms import functional as vision

from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import collate
from pcssl.errors import PcsslError
from pcssl.models.losses import NTXentLoss, SymmetricInfoNCELoss
from pcssl.models.tasks import Task, load_task
from pcssl.models.teachers import CLIPImageTower
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

SMALL = {"model.backbone": SMALL_BACKBONES["dgcnn"], "train_cfg.max_epochs": 1}


def test_nt_xent_equals_its_definition_also_under_autocast():
    first, second = torch.randn(2, 4, 6)
    rows = torch.cat([first, second])
    terms = []
    for i in range(8):
        scores = [math.exp(torch.cosine_similarity(rows[i], row, 0) / 0.1) for row in rows]
        terms.append(-math.log(scores[(i + 4) % 8] / (sum(scores) - scores[i])))
    with torch.autocast("cpu", torch.bfloat16):
        assert float(NTXentLoss(0.1)(first, second)) == pytest.approx(np.mean(terms), rel=1e-4)


def test_symmetric_info_nce_equals_transformers_and_its_temperature_is_bounded():
    from transformers.models.clip.modeling_clip import contrastive_loss

    first, second = torch.randn(2, 5, 6)
    logits, loss = torch.cosine_similarity(first[:, None], second, 2) / 0.07, SymmetricInfoNCELoss()
    torch.testing.assert_close(
        loss(first, second), (contrastive_loss(logits) + contrastive_loss(logits.T)) / 2
    )
    loss.log_scale.data.fill_(9)
    loss(first, second).backward()
    assert loss.log_scale.exp().item() == pytest.approx(100) and loss.log_scale.grad != 0


def test_two_ranks_have_the_gradient_of_one_large_batch(tmp_path):
    two_ranks(ROOT / "tests/helpers/rank_losses.py", tmp_path / "gradients.pt")
    torch.testing.assert_close(torch.load(tmp_path / "gradients.pt"), rank_losses.gradients())


def test_the_views_are_averaged_before_they_are_normalised():
    head = dict(type="MLPProjector", loss=dict(type="NTXentLoss"))
    task = MODELS.build(
        dict(
            type="CrossPoint",
            backbone=SMALL_BACKBONES["pointnet2"],
            head=head,
            image_head=head,
            image_tower=dict(type="ResNet", depths=(1,) * 4, widths=(8,) * 4),
            pictures=dict(type="Pictures", size=16),
            augmentations=[dict(type="RandomScale", low=0.3, high=3)],
        )
    )
    batch = collate(list(ProceduralShapes(6, num_points=40)))
    generator, contrast = BatchGenerator(0, batch.indices), NTXentLoss()
    first, second = (task.project_clouds(task.augment(batch, generator)) for _ in range(2))
    pictures = task.project_pictures(task.pictures(batch)[:, 0] / 255)
    torch.testing.assert_close(
        task(batch, BatchGenerator(0, batch.indices)),
        dict(within_loss=contrast(first, second), across_loss=contrast(first + second, pictures)),
    )


def test_picture_jitter_is_torchvisions_in_some_order():
    pictures, samples = torch.rand(6, 3, 8, 8), range(6)
    jittered = PictureJitter(0.4, mirror=False)(pictures, BatchGenerator(0, samples))
    factors = BatchGenerator(0, samples).uniform(0.6, 1.4, 3)
    changes = (vision.adjust_brightness, vision.adjust_contrast, vision.adjust_saturation)
    for picture, own, result in zip(pictures, factors.tolist(), jittered, strict=True):
        expected = [c(b(a(picture, own[0]), own[1]), own[2]) for a, b, c in permutations(changes)]
        assert any(result.allclose(each, atol=1e-3) for each in expected)


@pytest.mark.parametrize("kind", ["clip_tower", "clip"])
def test_the_clip_tower_gives_the_projected_embedding(tmp_path, kind):
    model, pictures = save_transformers_model(tmp_path, kind), torch.rand(2, 3, 32, 32)
    tower = CLIPImageTower(str(tmp_path))
    pooled = model.vision_model(pixel_values=(pictures - tower.mean) / tower.std).pooler_output
    torch.testing.assert_close(tower(pictures), model.visual_projection(pooled))


@pytest.fixture
def shapenet(tmp_path):
    for number, sample in enumerate(ProceduralShapes(4, num_points=40)):
        (tmp_path / "data/ShapeNet/01").mkdir(parents=True, exist_ok=True)
        trimesh.PointCloud(sample.cloud.points).export(tmp_path / f"data/ShapeNet/01/{number}.ply")
        folder = tmp_path / f"data/ShapeNetRendering/01/{number}/rendering"
        folder.mkdir(parents=True)
        for view in range(2):
            Image.new("RGBA", (9, 9), (60 * number, 200 * view, 7, 0)).save(
                folder / f"{view:02d}.png"
            )
    return tmp_path / "data"


def test_renders_follow_their_shapes_and_lose_their_alpha(shapenet):
    renders = ShapeNetRenders(shapenet, size=4, count=3)
    batch = PointBatch(torch.zeros(2, 3), (1, 1), ids=("01/3", "01/1"))
    assert renders.pick(batch, [1, 2])[:, :, 0, 0].tolist() == [[180, 200, 7], [60, 0, 7]]
    with pytest.raises(PcsslError, match=r"lacks 1 of the 2 .*01/9/rendering"):
        renders.check(["01/3", "01/9"])


def test_the_papers_recipe_trains_its_image_network_on_two_ranks(shapenet, tmp_path):
    options = ["train_cfg.max_epochs=1", "preprocessing.1.count=40", "model.pictures.size=32"]
    options += ["model.image_tower.depths=[1,1,1,1]", "model.image_tower.widths=[8,8,8,8]"]
    arguments = ["--data", shapenet, "--work-dir", tmp_path / "run", "--cfg-options", *options]
    two_ranks(ROOT / "tools/train.py", "crosspoint/shapenet", *arguments)
    assert weights(tmp_path / "run/final.pth")["image_tower.network.bn1.bias"].any()
    assert "Clouds find their pictures" in (tmp_path / "run/report.html").read_text()


def test_the_clip_recipe_learns_and_stores_no_teacher(shapenet, tmp_path):
    save_transformers_model(tmp_path / "clip", "clip_tower")
    options = {**SMALL, "model.teacher.name": str(tmp_path / "clip"), "model.pictures.size": 32}
    options |= {"preprocessing.1.count": 40, "model.pictures.count": 1, "model.augmentations": []}
    options |= {"train_cfg.max_epochs": 60, "train_dataloader.num_workers": 0}
    train("crosspoint/shapenet_clip", data=shapenet, work_dir=tmp_path / "run", cfg_options=options)
    losses = [loss for _, loss in read(tmp_path / "run/main/history.json")["loss"]]
    assert losses[-1] < losses[0] / 2
    stored = weights(tmp_path / "run/final.pth")
    assert abs(stored["head.loss.log_scale"] + math.log(0.07)) > 1e-3
    assert not [key for key in stored if key.startswith("teacher")]


def test_with_a_real_teacher_unseen_clouds_find_their_own_pictures(tmp_path, no_report):
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("facebook/dinov2-small", "config.json")
    except Exception as error:
        pytest.skip(f"the teacher cannot be downloaded: {type(error).__name__}")
    shapes = dict(train_size=192, test_size=48, num_points=128, max_tilt=0)
    options = {
        "dataset": dict(type="ProceduralShapes", **shapes),
        "preprocessing": [dict(type="NormalizeToUnitBall")],
        "model.backbone": dict(type="PointNet", widths=(32, 128), t_nets=False),
        "model.pictures": dict(type="Pictures", size=42, relief=0.0),
        "model.teacher.blocks": 3,
        "train_dataloader.batch_size": 32,
        "train_cfg.max_epochs": 20,
        "default_hooks.collapse": None,
        "evaluation": None,
    }
    train("crosspoint/modelnet40_dinov2_cpu", work_dir=tmp_path, cfg_options=options)
    task = load_task(Checkpoint.load(tmp_path / "final.pth"), "", Task)
    batch = collate(
        list(ProceduralShapes(**shapes, split="test", preprocessing=options["preprocessing"]))
    )
    pictures = task.project_pictures(task.pictures(batch)[:, 0] / 255)
    nearest = torch.cosine_similarity(task.project_clouds(batch)[:, None], pictures, 2).argmax(1)
    assert (nearest == torch.arange(48)).float().mean() > 0.3  # by chance, 0.02
