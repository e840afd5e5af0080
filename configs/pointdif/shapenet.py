# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/models/transformer.py",
    "../_base_/schedules/point_mae.py",
]

model = dict(
    type="PointDif",
    backbone=dict(variant="point_mae"),
    mask_ratio=0.8,
    augmentations=[
        dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
        dict(type="RandomShift", limit=0.2),
    ],
    head=dict(type="PointDenoiser"),
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(optimizer=dict(lr=1e-3), clip_grad=None)
