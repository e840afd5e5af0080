"""The full-size recipes for objects, as built, against what their authors' code does."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from methods import clouds, draws
from mmengine.optim import OptimWrapper
from PIL import Image
from torch import nn

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ProceduralShapes
from pcssl.datasets.transforms import Preprocessing
from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.config.tree import merge
from pcssl.engine.experiment.cost_estimate import count_steps
from pcssl.engine.experiment.trainer import StageTraining
from pcssl.engine.optim.builder import build_optimizers, check_optimizers
from pcssl.engine.plan.stages import first_trials, plan_stages
from pcssl.errors import PcsslError
from pcssl.models.backbones import build_backbone
from pcssl.registry import MODELS, PARAM_SCHEDULERS, TRANSFORMS
from pcssl.structures import PointBatch, PointCloud

MASKED = [
    f"{method}/shapenet"
    for method in ("point_mae", "point_bert", "point_m2ae", "mask_point", "recon", "pointdif")
]
POINTSD = ["pointsd/shapenet_sd15", "pointsd/shapenet_image_teacher"]
POINTSD_TUNING = [
    f"classification/pointsd_{name}" for name in ("modelnet40", "scanobjectnn", "fewshot")
]
TUNING = [
    "classification/modelnet40",
    "classification/scanobjectnn",
    "classification/modelnet40_fewshot",
    "part_segmentation/shapenetpart",
]
TINY_DVAE = dict(
    backbone=dict(words=64, width=8, graph_widths=(8, 8)),
    head=dict(width=8, graph_widths=(8, 8), widths=(8,), fine_widths=(8,)),
)
SHAPES = ProceduralShapes(train_size=24, num_points=64)


def stages(recipe, overrides=None):
    config = load_config(find_config(recipe), overrides or {})
    return first_trials(plan_stages(config, Path("/run")))


def build(model):
    """At the recipe's widths, but with two blocks, and with teachers that need no download."""
    if "Transformer" in model["backbone"]["type"]:
        model = merge(model, dict(backbone=dict(depth=2)))
    if model["type"] == "PatchDVAE":
        model = merge(model, TINY_DVAE)
    if model["type"] == "ReCon":
        model = model | dict(teacher=dict(type="CoarsePixels"), text_teacher=dict(type="WordCodes"))
    torch.manual_seed(0)
    return MODELS.build(MODELS.resolve(model).complete_config(model, SHAPES))


def last_stage(recipe, folder):
    """Its config and task."""
    *earlier, config = (stage.config for stage in stages(recipe))
    if config["model"]["type"] == "PointBERT":
        dvae, config["model"]["tokenizer"] = earlier[0]["model"], str(folder / "dvae.pth")
        Checkpoint(merge(dvae, TINY_DVAE), build(dvae).state_dict(), []).save(folder / "dvae.pth")
    return config, build(config["model"])


def assert_drawn(network, deviation, mean=0.0):
    """`deviation` maps a matrix's (outputs, inputs) to the expected one."""
    matrices = {name: weight for name, weight in network.named_parameters() if weight.ndim == 2}
    assert matrices
    for name, weight in matrices.items():
        expected = deviation(*weight.shape)
        assert weight.std().item() == pytest.approx(expected, rel=0.15), name
        assert weight.mean().item() == pytest.approx(mean, abs=0.3 * expected), name


def by_pytorch(outputs, inputs):
    return (3 * inputs) ** -0.5


def by_xavier(outputs, inputs):
    return (2 / (inputs + outputs)) ** 0.5


def at_0_02(outputs, inputs):
    return 0.02


def decays(task, config):
    groups = build_optimizers(task, config, 2)["main"].optimizer.param_groups
    by_weight = {weight: group["weight_decay"] for group in groups for weight in group["params"]}
    trained = (item for item in task.named_parameters() if item[1].requires_grad)
    return {name: by_weight[weight] for name, weight in trained}


def rates(config, end):
    """The first rate of the schedule, and those after each of its `end - 1` moves."""
    rate = config["optim_wrapper"]["optimizer"]["lr"]
    optimizer = OptimWrapper(torch.optim.SGD([nn.Parameter(torch.zeros(1))], rate))
    schedulers = [
        PARAM_SCHEDULERS.build({"end": end, **settings, "optimizer": optimizer})
        for settings in config["param_scheduler"]
    ]
    history = []
    for _ in range(end):
        history.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return history


@pytest.mark.parametrize(
    "recipe", [*MASKED, *POINTSD, *POINTSD_TUNING, *TUNING, "crosspoint/shapenet"]
)
def test_training_is_in_float32(recipe):
    assert {stage.config["amp"] for stage in stages(recipe)} == {"off"}


def test_amp_overrides_the_recipes_precision():
    assert {stage.config["amp"] for stage in stages(POINTSD[0], {"amp": "bf16"})} == {"bf16"}


@pytest.mark.parametrize("recipe", [*MASKED, *POINTSD])
def test_the_sampled_points_and_not_the_stored_ones_fill_the_unit_ball(recipe):
    stored = PointCloud(np.random.default_rng(0).standard_cauchy((8192, 3)))
    for stage in stages(recipe):
        points = Preprocessing(stage.config["preprocessing"])(stored, seed=1).points
        assert len(points) == (2048 if "m2ae" in recipe else 1024)
        np.testing.assert_allclose(points.mean(axis=0), 0, atol=1e-9)
        assert np.linalg.norm(points, axis=1).max() == pytest.approx(1)


@pytest.mark.parametrize("recipe", POINTSD)
def test_pointsds_encoder_starts_as_pytorch_draws_it(recipe):
    for stage in stages(recipe):
        torch.manual_seed(0)
        backbone = build_backbone(stage.config["model"]["backbone"] | dict(depth=1))
        assert_drawn(backbone, by_pytorch)
        assert backbone.patch_net.first[0].weight.std().item() == pytest.approx(0.33, abs=0.03)
        assert not backbone.class_token.any()
        assert backbone.class_position.std().item() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("recipe", "parts"),
    [
        ("point_mae", {"head.blocks": by_xavier, "head.position": by_pytorch}),
        ("point_bert", {"readout": at_0_02, "words": at_0_02}),
        ("point_m2ae", {"head.blocks": by_xavier, "head.to_points": by_pytorch}),
        ("mask_point", {"head": at_0_02}),
        ("recon", {"head.blocks": by_xavier, "head.to_points": by_pytorch}),
        ("pointdif", {"head": by_pytorch}),
    ],
)
def test_the_masked_methods_start_as_their_authors_draw_them(recipe, parts, tmp_path):
    _, task = last_stage(f"{recipe}/shapenet", tmp_path)
    for name, deviation in {"backbone": at_0_02, **parts}.items():
        assert_drawn(task.get_submodule(name), deviation)
    assert not any(
        weight.any() for name, weight in task.backbone.named_parameters() if name.endswith("bias")
    )
    if recipe == "recon":
        for projection in (task.to_image, task.to_text):
            assert_drawn(projection, lambda *shape: 0.01, mean=0.02)


@pytest.mark.parametrize("pretraining", ["point_mae/shapenet", "pointsd/shapenet_sd15"])
@pytest.mark.parametrize("recipe", [POINTSD_TUNING[0], TUNING[0], TUNING[-1]])
def test_the_control_does_not_inherit_the_initialisation_of_pretraining(
    recipe, pretraining, tmp_path
):
    stored = stages(pretraining)[0].config["model"]["backbone"] | dict(depth=3)
    Checkpoint(dict(backbone=stored), {}, []).save(tmp_path / "pre.pth")
    overrides = {"pretrained": str(tmp_path / "pre.pth"), "train_dataloader.num_workers": 0}
    overrides |= {f"model.backbone.{key}": stored[key] for key in ("variant", "depth")}
    backbone = StageTraining(stages(recipe, overrides)[-1], SHAPES).task.backbone
    assert_drawn(backbone, by_pytorch)
    if recipe.startswith("classification"):
        for token in (backbone.class_token, backbone.class_position):
            assert token.std().item() == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize("std", ["default", 0.0])
def test_an_unknown_initialisation_is_refused(std):
    with pytest.raises(PcsslError, match="init_std"):
        build_backbone(dict(type="PointTransformer", depth=1, init_std=std))


def test_point_m2aes_drop_path_rises_through_all_scales_and_through_the_decoder(tmp_path):
    _, task = last_stage("point_m2ae/shapenet", tmp_path)

    def drop_paths(blocks):
        return [getattr(block.drop_path1, "drop_prob", 0) for block in blocks]

    encoder = [block for scale in task.backbone.blocks for block in scale]
    assert drop_paths(encoder) == pytest.approx(np.linspace(0, 0.1, 6))
    assert drop_paths(task.head.blocks[::-1]) == pytest.approx([0, 0.1])


@pytest.mark.parametrize("recipe", [*MASKED, TUNING[0], TUNING[-1]])
def test_adamw_spares_vectors_and_what_the_authors_name_a_token(recipe, tmp_path):
    config, task = last_stage(recipe, tmp_path)
    check_optimizers(task, config)
    tokens = ("_token", "backbone.merges.", "head.join.")
    for name, decay in decays(task, config).items():
        spared = task.get_parameter(name).ndim == 1 or any(part in name for part in tokens)
        assert decay == (0 if spared else 0.05), name


@pytest.mark.parametrize("recipe", POINTSD_TUNING)
def test_pointsds_sgd_decays_every_weight(recipe):
    for stage in stages(recipe, {"pretrained": "pre.pth"}):
        if stage.name == "main" and stage.trial.case in ("", "obj_bg", "5way_10shot"):
            config = stage.config
    assert config["optim_wrapper"]["optimizer"]["type"] == "SGD"
    assert set(decays(build(config["model"]), config).values()) == {1e-4}


@pytest.mark.parametrize(
    "recipe",
    [
        "classification/modelnet40_backbones",
        *(f"part_segmentation/shapenetpart_{name}" for name in ("dgcnn", "pointnet2", "rgcnn")),
        "point_bert/shapenet",
    ],
)
def test_a_network_without_tokens_can_train_under_the_papers_schedule(recipe):
    for stage in stages(recipe):
        if stage.config["model"]["type"] != "PointBERT":
            task = build(stage.config["model"])
            check_optimizers(task, stage.config)
            assert len(set(decays(task, stage.config).values())) == 2


@pytest.mark.parametrize(
    ("recipe", "max_norm"),
    [
        *((recipe, 10 if "mask_point" in recipe else None) for recipe in MASKED),
        *((recipe, 1) for recipe in POINTSD),
        *((recipe, 10) for recipe in [*TUNING, *POINTSD_TUNING]),
        ("crosspoint/shapenet", None),
    ],
)
def test_gradients_are_clipped_where_the_authors_clip_them(recipe, max_norm):
    for stage in stages(recipe):
        assert (stage.config["optim_wrapper"].get("clip_grad") or {}).get("max_norm") == max_norm


@pytest.mark.parametrize("recipe", POINTSD_TUNING[1:])
def test_pointsds_fine_tuning_scales_each_axis_by_itself(recipe):
    batch = PointBatch.from_dense(torch.eye(3).expand(500, 3, 3))
    generator = draws(500)
    for settings in stages(recipe)[0].config["model"]["augmentations"]:
        if settings["type"] != "ShufflePoints":
            batch = TRANSFORMS.build(settings)(batch, generator)
    scales = batch.dense().norm(dim=2)  # which the turn after the scaling leaves as they are
    assert [scales.min().item(), scales.max().item()] == pytest.approx([0.9, 1.1], abs=0.005)
    torch.testing.assert_close(scales.T.corrcoef(), torch.eye(3), atol=0.15, rtol=0)


def test_pointsd_shrinks_renders_bicubically_on_white(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 4), np.uint8)
    pixels[..., 3] = 255 * (pixels[..., 3] > 100)
    (tmp_path / "a").mkdir()
    Image.fromarray(pixels).save(tmp_path / "a/a_r_000.png")
    on_white = Image.fromarray(np.where(pixels[..., 3:], pixels[..., :3], 255).astype(np.uint8))
    settings = stages(POINTSD[0])[0].config["model"]["pictures"] | dict(folder=str(tmp_path))
    batch = replace(clouds(1), ids=("a",))
    np.testing.assert_array_equal(
        MODELS.build(settings)(batch)[0, 0].permute(1, 2, 0),
        on_white.resize((64, 64), Image.Resampling.BICUBIC),
    )


def test_pointsd_keeps_the_partial_batch_and_the_weights_of_step_120_000():
    steps = [count_steps(stage, 41_952) for recipe in POINTSD for stage in stages(recipe)]
    assert steps == [300 * 656, 120_000, 120_000]


def test_pointsds_rate_is_that_of_diffusers_cosine_schedule():
    from diffusers.optimization import get_scheduler

    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 1.25e-4)
    oracle = get_scheduler("cosine", optimizer, num_warmup_steps=30, num_training_steps=900)
    expected = [1.25e-4 * oracle.lr_lambdas[0](step) for step in range(900)]
    for stage in stages(POINTSD[0]):
        assert not stage.config["param_scheduler"][0]["by_epoch"]
        assert rates(stage.config, 900) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("recipe", "warmup", "span"),
    [
        ("point_mae/shapenet", 10, 300),
        ("point_bert/shapenet", 3, 300),
        ("point_m2ae/shapenet", 10, 400),
        ("mask_point/shapenet", 3, 300),
        ("recon/shapenet", 10, 300),
        ("pointdif/shapenet", 10, 300),
        ("classification/modelnet40", 10, 300),
        ("classification/modelnet40_fewshot", 10, 150),
        ("part_segmentation/shapenetpart", 10, 300),
    ],
)
def test_each_epochs_rate_is_that_of_timms_cosine_schedule(recipe, warmup, span):
    from timm.scheduler import CosineLRScheduler

    config = stages(recipe)[-1].config
    peak, epochs = config["optim_wrapper"]["optimizer"]["lr"], config["train_cfg"]["max_epochs"]
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], peak)
    oracle = CosineLRScheduler(optimizer, span, 1e-6, warmup_t=warmup, warmup_lr_init=1e-6)
    expected = [oracle._get_lr(epoch)[0] for epoch in range(epochs)]
    assert all(settings["by_epoch"] for settings in config["param_scheduler"])
    assert rates(config, epochs) == pytest.approx(expected, rel=0.01, abs=1e-6)
