# Pre-training on all of your own scans that are not held out, with a probe if some have labels.
_base_ = ["../_base_/scan_training.py", "_small.py"]

dataset = dict(labelled=False)
by_device = dict(
    cpu=dict(windows=2000, points=15_000, batch=2, workers=0, voxels_high=60, amp="off"),
    cuda=dict(windows=50_000, points=30_000, batch=4, workers=4, voxels_high=60, amp="auto"),
)
# The window's z is the height above the ground, which a view must keep.
model = dict(augmentations=_base_.pop("scan_model").augmentations, lowered=False)
train_dataloader = dict(
    batch_size="${device.batch}",
    num_workers="${device.workers}",
    dataset=dict(with_unlabelled=True),
)
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20), collapse=dict(interval=20))
