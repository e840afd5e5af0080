# A small PointMLP from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="PointMLP",
        widths=(16, 32, 64, 128),
        depths=(1, 1, 1),
        expansion=0.5,
        k=12,
        strides=(8, 2, 4),
    )
)
train_cfg = dict(max_epochs=14)
