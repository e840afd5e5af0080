# Pre-training on all of your own scans that are not held out, with a probe if some have labels.
_base_ = ["../_base_/scan_pretraining.py", "_small.py"]

# The window's z is the height above the ground, which a view must keep.
model = dict(augmentations=_base_.pop("scan_model").augmentations, lowered=False)
train_dataloader = dict(
    batch_size="${device.batch}",
    num_workers="${device.workers}",
    dataset=dict(with_unlabelled=True),
)
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20), collapse=dict(interval=20))
