# Your own scans, whose labels are a field of each file. A network and a forest vote.
_base_ = ["../_base_/scan_training.py", "_small.py"]

by_device = dict(
    cpu=dict(windows=4000, points=15_000, batch=2, workers=0, voxels_high=60, amp="off"),
    cuda=dict(windows=30_000, points=30_000, batch=4, workers=4, voxels_high=60, amp="auto"),
)
model = dict(
    _base_.pop("scan_model"),
    type="ForestSegmentation",
    turns=1,  # three scored up to 0.6 mIoU more on held-out scans, and are slower
    head=dict(hidden_widths=(48,), loss=dict(lovasz=1.0)),
)
optim_wrapper = dict(optimizer=dict(lr=6e-3))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=6e-3))))
train_dataloader = dict(batch_size="${device.batch}", num_workers="${device.workers}")
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20))
