# A small PointNet from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SampleFarthestPoints", count=256)]
model = dict(backbone=dict(_delete_=True, type="PointNet", widths=(32, 64, 256), t_nets=False))
train_cfg = dict(max_epochs=14)
