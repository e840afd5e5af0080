data_root = "data/modelnet40"
dataset = dict(type="ModelNet", root="${data_root}")
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=1024)]
