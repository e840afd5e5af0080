# A stage of three steps an epoch, for the tasks of task_parts.py.
custom_imports = dict(imports=["task_parts"])
custom_hooks = [dict(type="Saboteur")]

dataset = dict(type="FailingInWorkers", train_size=30, test_size=12, num_points=24)
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=16)]
train_dataloader = dict(batch_size=10, num_workers=0, dataset=dict(split="train"))
model = dict(
    type="Contrast",
    backbone=dict(type="PlainNet"),
    augmentations=[dict(type="RandomScale", low=0.5, high=2.0, per_axis=True)],
)
train_cfg = dict(max_epochs=3)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.01))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=4, by_epoch=False),
    dict(type="ExponentialLR", gamma=0.8, by_epoch=True),
]
default_hooks = dict(collapse=None)
