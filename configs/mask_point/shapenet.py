# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/models/transformer.py",
    "../_base_/schedules/point_mae.py",
]

model = dict(
    type="MaskPoint",
    mask_ratio=0.9,
    augmentations=[
        dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
        dict(type="RandomShift", limit=0.2),
    ],
    head=dict(type="OccupancyDecoder", init_std=0.02),
)
train_dataloader = dict(batch_size=128, num_workers=4)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, end=4, by_epoch=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, by_epoch=True),
]
