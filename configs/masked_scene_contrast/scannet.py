# The paper's recipe, on the train split alone. It has not been trained in full.
_base_ = [
    "../_base_/datasets/scannet.py",
    "../_base_/models/sparse_unet.py",
    "../_base_/schedules/sgd_one_cycle.py",
    "../_base_/protocols/point_probe.py",
]

amp = "off"
preprocessing = [dict(type="SceneWindow", voxel_size="${voxel_size}", side=800)]  # whole scenes
model = dict(
    type="MaskedSceneContrast",
    backbone=dict(geometry=(), channels=dict(color=3, normal=3), init_std=0.02),
    merging=0.8,
    pairs=2048,
    frame=[dict(type="RandomScale", low=0.9, high=1.1)],
    augmentations=[
        dict(type="RandomRotate"),
        dict(type="RandomAxisRotation", axes="x", degrees=180 / 64),
        dict(type="RandomAxisRotation", axes="y", degrees=180 / 64),
        dict(type="RandomFlip"),
        dict(type="RandomJitter", sigma=0.005, limit=0.02),
        dict(type="RandomColors", brightness=0.4, contrast=0.4, saturation=0.2, tint=0.0),
        dict(type="RandomBall", low=0.6, high=0.6),
    ],
    contrast=dict(type="PointInfoNCELoss", temperature=0.4),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=600, micro_batch_size=4)  # the authors' batch on each of eight GPUs
optim_wrapper = dict(optimizer=dict(lr=0.1))
# The warm-up takes 1%. The authors' config names a momentum of 0.8, which their scheduler replaces.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=6, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-5, by_epoch=False),
    dict(type="CosineAnnealingMomentum", eta_min=0.85, end=6, convert_to_iter_based=True),
    dict(type="CosineAnnealingMomentum", eta_min=0.95, by_epoch=False),
]
