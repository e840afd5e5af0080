# Your own scans, with a field of ids for trees or other objects.
_base_ = ["../_base_/datasets/scene_folder.py", "../semantic_segmentation/_small.py"]

dataset = dict(instances=True, instance_field=None)
least_points = None  # of a predicted object; follows from the sizes of the labelled ones
model = dict(type="PointGroup", unit=12, radius=1.5, least_points="${least_points}")
evaluation = dict(type="InstanceProtocol", least_points=20, excuses_stuff=False)
by_device = dict(
    cpu=dict(windows=2000, workers=0, side=64, voxels_high=40),
    cuda=dict(windows=30_000, workers=4, side=160, voxels_high=100),
)
train_dataloader = dict(num_workers="${device.workers}")
budget = dict(clouds="${device.windows}", least_epochs=1, most_epochs=500)
train_cfg = dict(max_epochs=None)
default_hooks = dict(checkpoint=dict(interval=20))
