# A small PointNet++ from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="PointNet2",
        scales=[[(0.25, 12, (16, 32))], [(0.5, 12, (64, 64))]],
        num_centers=(96, 24),
        global_widths=(128, 256),
    )
)
train_cfg = dict(max_epochs=14)
