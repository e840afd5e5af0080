# Your own scans, whose labels are a field of each file. A network and a forest vote.
_base_ = ["../_base_/scan_training.py", "_small.py"]

by_device = dict(
    cpu=dict(windows=6000, points=5000, workers=0, voxels_high=40, amp="off"),
    cuda=dict(windows=30_000, points=20_000, workers=4, voxels_high=60, amp="auto"),
)
amp = "${device.amp}"
model = dict(
    type="ForestSegmentation",
    backbone=dict(widths=(32, 48, 64, 96, 64, 48, 32, 32), depths=(1, 1, 1, 1, 1, 1, 0, 0)),
    augmentations=[
        dict(type="RandomLift", voxel_size="${voxel_size}"),
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomScale", low=0.85, high=1.18, per_axis=True),
        dict(type="RandomTilt", sigma=0.015),
        dict(type="RandomShift", limit=0.02, relative=True),
        dict(type="RandomIntensity"),
        dict(type="RandomColors", brightness=0.2, contrast=0.2, noise=0.02),
    ],
    head=dict(hidden_widths=(48,), loss=dict(lovasz=1.0)),
)
optim_wrapper = dict(optimizer=dict(lr=6e-3))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=6e-3))))
train_dataloader = dict(batch_size=4, num_workers="${device.workers}")
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20))
