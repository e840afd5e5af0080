# The task of multi_crop.py, in one step.
custom_imports = dict(imports=["multi_crop"])

dataset = dict(type="ProceduralShapes", train_size=12, test_size=12, num_points=48)
preprocessing = [dict(type="NormalizeToUnitBall")]
train_dataloader = dict(batch_size=12, dataset=dict(split="train"))
model = dict(
    type="MultiCrop",
    backbone=dict(type="PointNet", widths=(8, 16), t_nets=False),
    global_view=[dict(type="RandomScale")],
    local_views=[
        [dict(type="RandomBall", low=0.3, high=0.5), dict(type="RandomResample", count=16)],
        [dict(type="RandomResample", count=8)],
    ],
)
train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.01))
default_hooks = dict(collapse=None)
