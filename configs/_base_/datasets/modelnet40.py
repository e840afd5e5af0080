_base_ = "_probes.py"

data_root = "data/modelnet40"
dataset = dict(type="ArrayDataset", root="${data_root}")
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=1024)]
