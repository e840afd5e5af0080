# A few real ScanNet rooms without their labels, on coordinates alone.
_base_ = ["../_base_/datasets/scannet_rooms.py", "_small.py"]

train_cfg = dict(max_epochs=60)
default_hooks = dict(checkpoint=dict(interval=20), collapse=dict(interval=20))
