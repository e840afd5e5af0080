# The paper's joint form, on simulated views in place of depth frames. Not trained in full.
_base_ = [
    "../_base_/datasets/scannet.py",
    "../_base_/models/sparse_unet.py",
    "../_base_/protocols/point_probe.py",
]

voxel_size = 0.05
amp = "off"
model = dict(
    type="DepthContrast",
    backbone=dict(
        variant="sr_unet",
        geometry=(),
        channels=dict(color=3),
        widths=(32, 64, 128, 256, 256, 256, 256, 256),
        norm_momentum=0.02,
    ),
    # VoteNet's four set abstractions.
    partner=dict(
        type="PointNet2",
        num_centers=(2048, 1024, 512, 256),
        scales=[
            [(0.2, 64, (64, 64, 128))],
            [(0.4, 32, (128, 128, 256))],
            [(0.8, 16, (128, 128, 256))],
            [(1.2, 16, (128, 128, 256))],
        ],
        scaled=True,
        init="kaiming_normal",
    ),
    frame=[dict(type="SimulatedView", fov=60)],
    augmentations=[
        dict(type="RandomCuboid", low=0.5, high=1.0, least_kept=0.2),  # 10,000 of 50,000 points
        dict(type="RandomPatchDrop", low=0.2, high=0.2),
        dict(type="RandomResample", count=(5000, 10_000, 15_000, 20_000)),
        dict(type="RandomFlip"),
        dict(type="RandomAxisRotation"),
        dict(type="RandomScale", low=0.8, high=1.2),
    ],
    head=dict(type="MLPProjector", hidden_width=512, activation="relu", norm=False),
)
train_dataloader = dict(batch_size=1024, num_workers=4)
train_cfg = dict(max_epochs=60_000, micro_batch_size=32)  # an epoch is one step
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.12, momentum=0.9, weight_decay=1e-4))
param_scheduler = [dict(type="CosineAnnealingLR", eta_min=1.2e-4, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=500), collapse=dict(interval=500))
