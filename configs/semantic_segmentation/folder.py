# Your own scans, whose labels are a field of each file.
_base_ = ["../_base_/datasets/scene_folder.py", "_small.py"]

by_device = dict(
    cpu=dict(windows=2000, workers=0, side=64, voxels_high=40),
    cuda=dict(windows=30_000, workers=4, side=160, voxels_high=100),
)
train_dataloader = dict(num_workers="${device.workers}")
budget = dict(clouds="${device.windows}", least_epochs=1, most_epochs=500)
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20))
