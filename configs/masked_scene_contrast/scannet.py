# The paper's recipe, on the train split alone. It has not been trained in full.
_base_ = [
    "../_base_/datasets/scannet.py",
    "../_base_/models/sparse_unet.py",
    "../_base_/schedules/sgd_one_cycle.py",
    "../_base_/protocols/point_probe.py",
]

model = dict(
    type="MaskedSceneContrast",
    backbone=dict(geometry=(), channels=dict(color=3, normal=3)),
    merging=0.8,
    pairs=2048,
    augmentations=[
        dict(type="RandomBall", low=0.6, high=0.6),
        dict(type="RandomRotate"),
        dict(type="RandomTilt", sigma=0.025, limit=0.049),
        dict(type="RandomScale", low=0.9, high=1.1),
        dict(type="RandomFlip"),
        dict(type="RandomJitter", sigma=0.005, limit=0.02),
        dict(type="RandomColors", brightness=0.4, contrast=0.4, saturation=0.2, tint=0.0),
    ],
    contrast=dict(type="PointInfoNCELoss", temperature=0.4),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=600)
optim_wrapper = dict(optimizer=dict(lr=0.1, momentum=0.8))
