# Pre-training on all of your own scans that are not held out, with a probe if some have labels.
_base_ = ["../_base_/scan_training.py", "_small.py"]

dataset = dict(labelled=False)
by_device = dict(
    cpu=dict(windows=3000, points=5000, workers=0, voxels_high=40, amp="off"),
    cuda=dict(windows=50_000, points=20_000, workers=4, voxels_high=60, amp="auto"),
)
amp = "${device.amp}"
model = dict(
    backbone=dict(widths=(32, 48, 64, 96, 64, 48, 32, 32), depths=(1, 1, 1, 1, 1, 1, 0, 0)),
    mask_ratio=0.3,
    mask_size=4,
    radius=0.5,
    reconstruct=(),
    feature_weight=30.0,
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
    contrast=dict(temperature=0.3),
)
train_dataloader = dict(num_workers="${device.workers}", dataset=dict(with_unlabelled=True))
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20), collapse=dict(interval=20))
