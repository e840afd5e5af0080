# Fine-tuning on ModelNet40, by Point-MAE's protocol.
_base_ = ["../_base_/datasets/modelnet40.py", "_full_size.py"]

preprocessing = [
    dict(type="NormalizeToUnitBall"),
    dict(type="SampleFarthestPoints", count=1024, pool=1200),
]
