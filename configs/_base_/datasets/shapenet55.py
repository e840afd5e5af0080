_base_ = "_probes.py"

data_root = "data/ShapeNet55-34"
dataset = dict(type="ShapeNet55", root="${data_root}")
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=1024)]
train_dataloader = dict(num_workers=2)
