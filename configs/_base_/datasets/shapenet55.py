data_root = "data/ShapeNet55-34"
dataset = dict(type="ShapeNet55", root="${data_root}")
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=1024)]
