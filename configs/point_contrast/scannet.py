# The paper's recipe, on simulated views in place of depth frames. It has not been trained in full.
_base_ = [
    "../_base_/datasets/scannet.py",
    "../_base_/models/sparse_unet.py",
    "../_base_/protocols/point_probe.py",
]

voxel_size = 0.025
amp = "off"
model = dict(
    type="PointContrast",
    backbone=dict(variant="sr_unet", geometry=(), channels=dict(color=3), blank=True),
    pairs=1024,  # the paper's 4,096 are shared by four scenes
    candidates=32,  # about all that lie within the radius
    augmentations=[dict(type="SimulatedView"), dict(type="RandomTurn")],
    head=dict(type="PointHead", loss=dict(type="PointInfoNCELoss", temperature=0.4)),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=1620, micro_batch_size=4)  # 60,000 steps, as on eight GPUs
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.05, momentum=0.8, weight_decay=1e-4))
param_scheduler = [dict(type="StepLR", step_size=250, gamma=0.99, by_epoch=False)]
