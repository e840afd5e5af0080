"""Tiny recipes that together take every kind of training step."""

from support import CLASSIFY, EVERY_BACKBONE, PLAIN, SEGMENT, TINY
from teachers import save_stable_diffusion, save_transformers_model

SMALL = {"dataset.train_size": 16, "train_dataloader.batch_size": 8, "train_cfg.max_epochs": 1}


EVERY_AUGMENTATION = [
    dict(type=name)
    for name in ("RandomScale", "RandomJitter", "ShufflePoints", "RandomRotate", "RandomTilt")
] + [dict(type="RandomPointDropout"), dict(type="RandomShift", relative=True)]


def recipe(name, folder):
    """A config and its overrides."""
    if name == "stable_diffusion":
        teacher = dict(type="StableDiffusion", name=str(save_stable_diffusion(folder)))
        return TINY, {"model.teacher": teacher}
    if name in ("clip_style", "patch_targets"):
        save_transformers_model(folder, "dinov2")
        teacher = {"model.teacher.name": str(folder), "model.teacher.blocks": 1}
        dataset = {"dataset": dict(type="ProceduralShapes", train_size=16)}
        config = "crosspoint/modelnet40_dinov2_cpu"
        if name == "patch_targets":
            config, teacher = "pointsd/modelnet40_best_cpu", teacher | {"model.pictures.size": 16}
        return config, {"train_cfg.max_epochs": 1} | teacher | dataset
    if name in EVERY_BACKBONE:
        backbone = EVERY_BACKBONE[name]
        return CLASSIFY, {"model.backbone": backbone, "model.augmentations": EVERY_AUGMENTATION}
    if name in ("point_jepa", "point_femae", "joint_mae"):
        return f"{name}/quickstart", SMALL
    if name == "wolfmix":
        mixing = dict(type="PointCutMix", probability=1.0)
        return CLASSIFY, {"model.augmentations": [dict(type="PointWOLF")], "model.mixing": mixing}
    fixed = {"model.mirror": False, "model.mixing": None, "stages.stage2.model.fixed_targets": True}
    return {
        "pointsd": (TINY, {}),
        "fixed_targets": (TINY, fixed),
        "point_mae": ("point_mae/quickstart", SMALL),
        "crosspoint": ("crosspoint/quickstart", SMALL | {"model.picture_jitter.strength": 0.4}),
        "parts": (SEGMENT, {}),
        "two_optimisers": (PLAIN, {"model.type": "Adversarial"}),
        "accumulation": (PLAIN, {"train_cfg.micro_batch_size": 5}),
    }[name]
