# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/full_size_pretraining.py", "../_base_/models/transformer.py"]

model = dict(
    type="TAP",
    backbone=dict(num_patches=256, patch_radius=0.1, init_std=None),
    augmentations=[
        dict(type="RandomScale", low=0.9, high=1.1, per_axis=True),
        dict(type="Renormalize"),
    ],
    head=dict(type="PhotographDecoder"),
    pictures=dict(type="Pictures", size=224, views=[(30 * step, 30) for step in range(12)]),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=5e-4), clip_grad=dict(max_norm=10.0)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=2e-3, end=4, by_epoch=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, by_epoch=True),
]
