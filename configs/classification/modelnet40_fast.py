# The papers' Transformer on all of ModelNet40's labels, in minutes on a GPU.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True, type="PointTransformer", variant="point_mae", class_token=True, drop_path=0.1
    ),
    augmentations=[
        dict(type="ShufflePoints"),
        dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
        dict(type="RandomShift", limit=0.2),
    ],
    head=dict(hidden_widths=(256, 256), dropout=0.5),
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=2e-3))))
train_cfg = dict(max_epochs=100)
