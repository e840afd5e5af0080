# A small MVCNN from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="MVCNN",
        network=dict(type="NarrowResNet", widths=(16, 32, 64, 128), depth=1, stride=2),
        views=4,
        size=32,
        point_size=1,
    )
)
train_cfg = dict(max_epochs=14)
