# A few real ScanNet rooms, on coordinates alone.
_base_ = ["../_base_/datasets/scannet_rooms.py", "_small.py"]

train_cfg = dict(max_epochs=120)
default_hooks = dict(checkpoint=dict(interval=20))
