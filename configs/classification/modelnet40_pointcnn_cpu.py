# A small PointCNN from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="PointCNN",
        layers=[(8, 4, 128, 32), (8, 2, 48, 64), (8, 3, 16, 128)],
        last_widths=(256,),
    )
)
train_cfg = dict(max_epochs=14)
