# Pre-training on all of your own scans that are not held out, with a probe if some have labels.
_base_ = ["../_base_/datasets/scene_folder.py", "_small.py"]

dataset = dict(labelled=False)
by_device = dict(
    cpu=dict(windows=2000, workers=0, side=64, voxels_high=40),
    cuda=dict(windows=50_000, workers=4, side=160, voxels_high=100),
)
train_dataloader = dict(num_workers="${device.workers}", dataset=dict(with_unlabelled=True))
budget = dict(clouds="${device.windows}", least_epochs=1, most_epochs=500)
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20), collapse=dict(interval=20))
