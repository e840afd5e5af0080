# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/models/transformer.py",
    "../_base_/schedules/point_mae.py",
]

stages = dict(
    dvae=dict(
        model=dict(
            type="PromptedDVAE",
            backbone=dict(_delete_=True, type="PatchGraphNet", width=384),
            head=dict(
                type="PromptedDecoder",
                teacher=dict(type="TimmModel", name="vit_base_patch16_384"),
                width=384,
            ),
            annealing=100_000 / (300 * 655),  # the authors' 100,000 steps, of 300 epochs
        ),
        train_dataloader=dict(batch_size=64),
        optim_wrapper=dict(optimizer=dict(weight_decay=5e-4)),
        evaluation=None,
    ),
    masked=dict(
        model=dict(
            type="ACT",
            backbone=dict(variant="point_mae", class_token=True),
            teacher="${stages.dvae}",
            augmentations=[
                dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
                dict(type="RandomShift", limit=0.2),
            ],
            head=dict(type="FeatureDecoder"),
        ),
        optim_wrapper=dict(optimizer=dict(lr=1e-3)),
    ),
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(clip_grad=None)
