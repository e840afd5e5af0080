"""The full-size recipes of the geometric methods and of scenes, against their authors' values."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from methods import clouds, draws
from mmengine.runner import Runner

from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.optim.builder import build_optimizers, check_optimizers
from pcssl.engine.plan.stages import plan_stages
from pcssl.models.backbones import build_backbone
from pcssl.registry import MODELS
from pcssl.runtime.randomness import torch_seed

FLOAT32 = [
    *(f"{name}/shapenet" for name in ("foldingnet", "jigsaw3d", "latent_gan", "occo", "pu_net")),
    *("rotation3d/shapenet", "strl/shapenet", "graph_ter/modelnet40", "ppf_foldnet/scannet"),
    *(f"point_contrast/scannet{loss}" for loss in ("", "_hardest", "_contexts")),
    *("depth_contrast/scannet", "masked_scene_contrast/scannet"),
    *(f"detection/{data}_second" for data in ("kitti", "once")),
    *(f"detection/{data}_votenet" for data in ("scannet", "sunrgbd")),
    *(f"detection/{data}_3detr{form}" for data in ("scannet", "sunrgbd") for form in ("", "_m")),
]
OUTDOOR = ("semantickitti", "semantic3d", "paris_lille_3d")
FLOAT16 = [
    *(f"semantic_segmentation/{name}" for name in ("scannet", "s3dis", "scannet_ptv3")),
    *(f"semantic_segmentation/{name}" for name in OUTDOOR),
    "instance_segmentation/scannet",
]
# The settings that would follow from the data.
FROM_DATA = {
    "Detection": dict(sizes=[[1.0, 1.0, 1.0]] * 3, aligned=False),
    "SemanticSegmentation": dict(num_classes=20),
    "PointGroup": dict(num_classes=20, stuff=[0, 1]),
}


def stage_configs(recipe, overrides=None):
    config = load_config(find_config(recipe), overrides or {})
    return [stage.config for stage in plan_stages(config, Path("/run"))]


def build_task(config):
    with torch_seed(0):
        return MODELS.build(config["model"] | FROM_DATA.get(config["model"]["type"], {}))


@pytest.mark.parametrize("recipe", FLOAT32 + FLOAT16)
def test_a_recipe_trains_in_its_authors_precision_unless_told_otherwise(recipe):
    expected = "off" if recipe in FLOAT32 else "fp16"
    assert {config["amp"] for config in stage_configs(recipe)} == {expected}
    assert {config["amp"] for config in stage_configs(recipe, {"amp": "bf16"})} == {"bf16"}


# A weight's deviation, from its fan-in and fan-out.
def pytorch(fan_in, fan_out):
    return (3 * fan_in) ** -0.5


def lecun(fan_in, fan_out):
    return fan_in**-0.5


def kaiming(fan_in, fan_out):
    return (2 / fan_in) ** 0.5


def xavier(fan_in, fan_out):
    return (2 / (fan_in + fan_out)) ** 0.5


def pointcept(fan_in, fan_out):
    return 0.02


# For each recipe's last stage: the first of these parts of a weight's name decides.
DEVIATIONS = {
    "foldingnet/shapenet": {"": lecun},
    "latent_gan/shapenet": {"backbone.": lecun, "": xavier},
    "pu_net/shapenet": {"": xavier},
    "rotation3d/shapenet": {"": xavier},
    "ppf_foldnet/scannet": {"": xavier},
    "strl/shapenet": {"": pytorch},
    "depth_contrast/scannet": {"partner.": kaiming, "slow.1.0.": kaiming, "": pytorch},
    "masked_scene_contrast/scannet": {".move.": pytorch, "backbone.": pointcept, "": pytorch},
    "semantic_segmentation/scannet": {".move.": pytorch, "": pointcept},
    "semantic_segmentation/semantickitti": {".move.": pytorch, "": pointcept},
    "semantic_segmentation/scannet_ptv3": {"": pytorch},
    "instance_segmentation/scannet": {".move.": pytorch, "backbone.": pointcept, "": pytorch},
    "detection/scannet_votenet": {"voting": pytorch, "proposing": pytorch, "": kaiming},
    "detection/scannet_3detr_m": {
        "backbone.blocks": xavier,
        "backbone.": kaiming,
        "head.layers": xavier,
        "": pytorch,
    },
}


@pytest.mark.parametrize("recipe", DEVIATIONS)
def test_initial_weights_have_the_authors_deviations(recipe):
    weights = dict(build_task(stage_configs(recipe)[-1]).named_parameters())
    matrices = {name: weight for name, weight in weights.items() if weight.ndim == 2}
    assert matrices
    for name, weight in matrices.items():
        rule = next(rule for part, rule in DEVIATIONS[recipe].items() if part in name)
        tolerance = 3.5 / math.sqrt(weight.numel())  # five standard errors
        assert weight.std().item() == pytest.approx(rule(*weight.shape[::-1]), rel=tolerance), name
        bias = weights.get(name.removesuffix("weight") + "bias")
        if bias is not None:
            assert bias.any() == (rule is pytorch), name


@pytest.mark.parametrize("recipe", ["rotation3d/shapenet", "pu_net/shapenet"])
def test_the_untrained_control_has_the_weights_from_which_training_starts(recipe):
    (config,) = stage_configs(recipe)
    with torch_seed(0):
        control = build_backbone(config["model"]["backbone"])
    torch.testing.assert_close(control.state_dict(), build_task(config).backbone.state_dict())


def test_foldingnets_encoder_has_the_authors_layers_and_pu_net_has_no_normalisation():
    encoder = build_task(*stage_configs("foldingnet/shapenet")).backbone
    shapes = [tuple(weight.shape[::-1]) for weight in encoder.parameters() if weight.ndim == 2]
    assert shapes == [(12, 64), (64, 64), (64, 64), (64, 128), (128, 1024), (1024, 512), (512, 512)]
    layers = build_task(*stage_configs("pu_net/shapenet")).modules()
    assert not any(isinstance(layer, torch.nn.BatchNorm1d) for layer in layers)


@pytest.mark.parametrize(
    ("recipe", "decay", "is_exempt"),
    [
        ("foldingnet/shapenet", 1e-6, lambda name: name.endswith("bias")),
        ("pu_net/shapenet", 1e-5, lambda name: name.startswith("head.places.2.")),
        ("graph_ter/modelnet40", 1e-4, lambda name: False),
        ("detection/scannet_3detr", 0.1, lambda name: False),
        ("semantic_segmentation/semantickitti", 5e-3, lambda name: False),
        ("detection/kitti_second", 0.01, lambda name: False),
    ],
)
def test_weight_decay_reaches_the_weights_that_the_authors_decay(recipe, decay, is_exempt):
    (config,) = stage_configs(recipe)
    task = build_task(config)
    check_optimizers(task, config)
    groups = build_optimizers(task, config, batch_size=1)["main"].optimizer.param_groups
    decays = {weight: group["weight_decay"] for group in groups for weight in group["params"]}
    for name, weight in task.named_parameters():
        assert decays[weight] == (0 if is_exempt(name) else decay), name


def follow_schedule(optimizer, schedulers, steps):
    """`[steps, 2]`: the rate and the momentum at each step."""
    group, values = optimizer.param_groups[0], []
    for _ in range(steps):
        values.append((group["lr"], group["betas"][0] if "betas" in group else group["momentum"]))
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return torch.tensor(values, dtype=torch.float64)


def schedule_of(config, epoch_length):
    settings = dict(config["optim_wrapper"]["optimizer"])
    optimizer = getattr(torch.optim, settings.pop("type"))([torch.zeros(1)], **settings)
    steps = config["train_cfg"]["max_epochs"] * epoch_length
    runner = SimpleNamespace(_train_loop=None, train_dataloader=range(epoch_length))
    configs = [{"end": steps} | scheduler for scheduler in config["param_scheduler"]]
    schedulers = Runner._build_param_scheduler(runner, configs, optimizer)
    return follow_schedule(optimizer, schedulers, steps)


@pytest.mark.parametrize(
    ("recipe", "peak", "warm_up", "tolerance"),
    [
        ("detection/kitti_second", 3e-3, 0.4, 0.005),
        # These rise linearly, under a cosine that spans the whole stage.
        ("semantic_segmentation/scannet", 0.05, 0.05, 0.11),
        ("semantic_segmentation/scannet_ptv3", 6e-3, 0.05, 0.11),
        ("semantic_segmentation/semantickitti", 2e-3, 0.04, 0.11),
        ("masked_scene_contrast/scannet", 0.1, 0.01, 0.11),
    ],
)
def test_rate_and_momentum_follow_pytorchs_one_cycle(recipe, peak, warm_up, tolerance):
    ours = schedule_of(*stage_configs(recipe), epoch_length=10)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=peak, momentum=0.9)
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, peak, len(ours) + 1, pct_start=warm_up, div_factor=10
    )
    rate_error, momentum_error = (ours - follow_schedule(optimizer, [cycle], len(ours))).abs().T
    assert rate_error.max() < tolerance * peak
    assert rate_error[int(warm_up * len(ours)) :].max() < min(tolerance, 0.05) * peak
    assert momentum_error.max() < 0.005


def test_rotation3ds_rate_falls_by_the_clouds_seen_down_to_its_floor():
    (config,) = stage_configs("rotation3d/shapenet")
    rates = schedule_of(config, epoch_length=400)[:, 0]
    falls = torch.arange(len(rates)) * 32 // 200_000
    expected = (1e-3 * 0.7 ** falls.double()).clamp(min=1e-5)
    torch.testing.assert_close(rates, expected, rtol=0.04, atol=0)


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("foldingnet/shapenet", {"model.head.grid": 6}),
        ("jigsaw3d/shapenet", {}),
        ("latent_gan/shapenet", {}),
        ("pu_net/shapenet", {"model.patch_points": 64}),
        ("rotation3d/shapenet", {}),
        ("strl/shapenet", {"model.augmentations.9.count": 96}),
    ],
)
def test_a_recipe_for_objects_gives_every_weight_a_gradient(recipe, overrides):
    task = build_task(stage_configs(recipe, overrides)[0])
    task.parse_losses(task(clouds(points=96), draws()))[0].backward()
    trained = [weight for weight in task.parameters() if weight.requires_grad]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in trained)
