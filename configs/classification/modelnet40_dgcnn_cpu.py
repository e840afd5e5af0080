# A small DGCNN from scratch on ModelNet40.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SampleFarthestPoints", count=256)]
model = dict(
    backbone=dict(_delete_=True, type="DGCNN", k=8, widths=((32,), (32,), (64,)), embed_width=128)
)
train_cfg = dict(max_epochs=10)
