data_root = "data/crosspoint"
dataset = dict(type="CrossPointShapeNet", root="${data_root}")
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=2048)]
