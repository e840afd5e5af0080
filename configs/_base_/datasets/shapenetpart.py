data_root = "data/shapenetcore_partanno_segmentation_benchmark_v0_normal"
dataset = dict(type="ShapeNetPart", root="${data_root}")
preprocessing = [
    dict(type="NormalizeToUnitBall"),
    dict(type="SamplePoints", count=2048, replace=True),
]
