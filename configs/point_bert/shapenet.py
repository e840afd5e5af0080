# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/models/transformer.py",
    "../_base_/schedules/point_mae.py",
]

stages = dict(
    dvae=dict(
        model=dict(
            type="PatchDVAE",
            backbone=dict(_delete_=True, type="PatchGraphNet"),
            head=dict(type="WordDecoder"),
            annealing=100_000 / (300 * 655),  # the authors' 100,000 steps, of 300 epochs
        ),
        optim_wrapper=dict(optimizer=dict(weight_decay=5e-4)),
        evaluation=None,
    ),
    masked=dict(
        model=dict(
            type="PointBERT",
            tokenizer="${stages.dvae}",
            head_init_std=0.02,
            augmentations=[
                dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
                dict(type="RandomShift", limit=0.2),
            ],
        ),
        train_dataloader=dict(batch_size=128),
        param_scheduler=[
            dict(type="LinearLR", start_factor=1e-3, end=4, by_epoch=True),
            dict(type="CosineAnnealingLR", eta_min=1e-6, by_epoch=True),
        ],
    ),
)
train_dataloader = dict(batch_size=64, num_workers=4)
optim_wrapper = dict(clip_grad=None)
