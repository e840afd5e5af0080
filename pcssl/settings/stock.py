"""Keys and classes of other OpenMMLab projects, and what takes their place in pcssl."""

from collections.abc import Iterable, Mapping
from typing import Any

from pcssl.errors import suggest

_VALIDATION = (
    "Use evaluation: its type chooses the metrics, evaluation.test is the data, and "
    "evaluation.interval=N scores the val split every N epochs."
)
_CHECKPOINTS = "To keep checkpoints, set default_hooks.checkpoint=dict(type='CheckpointHook', ...)."
_STEPS = "Training runs by epochs. Set train_cfg.max_epochs, and train_cfg.max_steps to stop early."
_PIPELINE = "Use preprocessing for steps on one cloud, and model.augmentations for random changes."


def _by_name(hints: Mapping[str, str]) -> dict[str, str]:
    return {name: hint for names, hint in hints.items() for name in names.split()}


# A hint is given only where the key is unknown, so a class may have a setting of such a name.
STOCK_KEYS = _by_name(
    {
        "val_cfg val_dataloader val_evaluator val_interval val_begin dynamic_intervals "
        "test_cfg test_dataloader test_evaluator": _VALIDATION,
        "load_from": "Use pretrained, or pass --pretrained.",
        "resume resume_from auto_resume": "Pass --resume.",
        "launcher": "Pass --launcher.",
        "experiment_name": "Use work_dir, or pass --work-dir.",
        "default_scope": "Set default_scope='pcssl' at the top level, or remove it.",
        "runner_type strategy": "Remove it. pcssl has one runner, which uses DDP on several ranks.",
        "model_wrapper_cfg": "Use the top-level find_unused_parameters. pcssl sets up DDP itself.",
        "sync_bn": "Use sync_batch_norm.",
        "with_cp": "Use the top-level activation_checkpointing.",
        "fp16 loss_scale use_fsdp": "Use the top-level amp, or pass --amp.",
        "dist_cfg dist_params": "Remove it. pcssl uses nccl on GPUs and gloo on CPUs; --launcher "
        "joins the ranks.",
        "diff_rank_seed": "Remove it. Each sample's draws follow from randomness.seed.",
        "enable": "Remove it. Rates are scaled whenever auto_scale_lr.base_batch_size is set.",
        "max_iters": _STEPS,
        "by_epoch": f"{_STEPS} {_CHECKPOINTS}",
        "accumulative_counts": "Set train_dataloader.batch_size for a step, and "
        "train_cfg.micro_batch_size for a pass.",
        "max_keep_ckpts save_last": _CHECKPOINTS,
        "save_begin": "Use CheckpointHook's at=[...], which lists the epochs to keep.",
        "save_optimizer save_param_scheduler filename_tmpl published_keys out_dir strict_load": (
            "Remove it. A kept checkpoint is like final.pth, and lies in its stage's folder; the "
            "optimiser's state is in resume.pth."
        ),
        "save_best": "Use evaluation.select_on='val', which keeps the best epoch as final.pth.",
        "sampler batch_sampler shuffle": "Remove it. pcssl shuffles every epoch and shares batches "
        "among ranks; train_dataloader.balance=True draws rare classes more often.",
        "collate_fn worker_init_fn": "Remove it. pcssl seeds samples and packs a PointBatch.",
        "pin_memory": "Remove it. pcssl pins each batch as it copies it to the GPU.",
        "data_preprocessor pipeline train_pipeline test_pipeline val_pipeline": _PIPELINE,
        "ann_file data_prefix": "Use dataset.root, or pass --data. A folder may hold a labels.csv.",
        "test_mode": "Use split, or the top-level splits.",
        "indices": "Use limit or fraction.",
        "metainfo lazy_init serialize_data": "Remove it. A dataset lists its files and classes.",
        "init_cfg": "Use pretrained to load a backbone. Other parts initialise their own weights.",
        "frozen_stages": "Use model.frozen=True to freeze the backbone, or "
        "optim_wrapper.paramwise_cfg.custom_keys with lr_mult=0 for a part of it.",
        "neck": "Use model.head, which takes the backbone's output.",
    }
)
STOCK_TYPES = _by_name(
    {
        "EpochBasedTrainLoop IterBasedTrainLoop": f"Leave the type out. {_STEPS}",
        "OptimWrapper AmpOptimWrapper ApexOptimWrapper": "Leave the type out, and set the "
        "top-level amp or pass --amp.",
        "EarlyStoppingHook": "Use evaluation.select_on='val', which keeps the best epoch.",
        "CheckpointHook EMAHook": "Use pcssl's hook of that name, without a scope.",
        "LearningRateDecayOptimWrapperConstructor LayerDecayOptimizerConstructor": "Remove the "
        "constructor, and set optim_wrapper.paramwise_cfg.layer_decay_rate.",
        "VisualizationHook Det3DVisualizationHook": "Remove it. See report.html, or pcssl browse.",
        "UniversalVisualizer Det3DLocalVisualizer": "Use type='Visualizer'.",
        "RepeatDataset": "Raise train_cfg.max_epochs.",
        "ClassBalancedDataset CBGSDataset": "Set train_dataloader.balance=True.",
    }
)
# With these values a stock key asks for what pcssl does anyway, so it is accepted and dropped.
HARMLESS: dict[str, tuple[Any, ...]] = {
    "default_scope": ("pcssl", "mmengine", None),
    "resume": (False,),
    "launcher": ("none",),
    "train_cfg.by_epoch": (True,),
    "randomness.diff_rank_seed": (False,),
    "train_dataloader.sampler": ({"type": "DefaultSampler", "shuffle": True},),
    "optim_wrapper.accumulative_counts": (1,),
    **dict.fromkeys(
        ("load_from", "experiment_name", "data_preprocessor", "model_wrapper_cfg"), (None,)
    ),
    **{
        f"{split}_{part}": (None,)
        for split in ("val", "test")
        for part in ("cfg", "dataloader", "evaluator")
    },
}


def hint_for_key(key: object, known: Iterable[str]) -> str:
    """For an unknown key: its replacement if it is a stock key, else the nearest valid name."""
    return STOCK_KEYS.get(str(key)) or suggest(str(key), known)
