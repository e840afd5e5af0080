# Pre-training on all of your own scans that are not held out, with a probe if some have labels.
_base_ = ["../_base_/scan_pretraining.py", "_small.py"]

model = dict(
    _base_.pop("scan_model"),
    mask_ratio=0.3,
    mask_size=4,
    radius=0.5,
    reconstruct=(),
    feature_weight=30.0,
    contrast=dict(temperature=0.3),
)
train_dataloader = dict(
    batch_size="${device.batch}",
    num_workers="${device.workers}",
    dataset=dict(with_unlabelled=True),
)
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20), collapse=dict(interval=20))
