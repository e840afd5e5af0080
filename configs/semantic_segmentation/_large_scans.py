# An epoch is one window of each piece of the scans, so the length is given in windows.
_base_ = "_outdoor.py"

budget = dict(clouds=240_000, least_epochs=1, most_epochs=5000)
train_cfg = dict(max_epochs=None)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=800, by_epoch=False),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-3, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=10))
