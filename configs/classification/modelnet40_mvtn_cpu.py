# A small MVTN from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="MVTN",
        network=dict(type="NarrowResNet", widths=(16, 32, 64, 128), depth=1, stride=2),
        views=4,
        size=32,
        point_size=1,
        selector=dict(type="PointNet", widths=(8, 16, 32), t_nets=False),
        selector_widths=(32,),
        dropout=0.0,
    )
)
train_cfg = dict(max_epochs=14)
