# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/schedules/point_mae.py",
]

preprocessing = [dict(type="SamplePoints", count=2048), dict(type="NormalizeToUnitBall")]
model = dict(
    type="PointM2AE",
    backbone=dict(type="MultiScaleTransformer", drop_path_by_scale=False, init_std=0.02),
    mask_ratio=0.8,
    augmentations=[
        dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
        dict(type="RandomShift", limit=0.2),
    ],
    head=dict(type="MultiScaleDecoder", drop_path=0.1, xavier=True),
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    # As in the authors' code, the layers that embed and merge tokens get no weight decay.
    paramwise_cfg=dict(custom_keys=dict(merges=dict(decay_mult=0.0), join=dict(decay_mult=0.0))),
    clip_grad=None,
)
# Training stops 100 epochs before the cosine ends.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, end=11, by_epoch=True),
    dict(type="CosineAnnealingLR", T_max=400, eta_min=1e-6, by_epoch=True),
]
