# A small PointNeXt from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SampleFarthestPoints", count=256)]
model = dict(backbone=dict(_delete_=True, type="PointNeXt", width=16, depth=3, radius=0.25, k=8))
train_cfg = dict(max_epochs=10)
