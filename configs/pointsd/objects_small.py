# The shipped encoder objects-small: generated shapes alone, taught by DINOv2.
_base_ = ["_best.py", "../_base_/protocols/probes.py"]

dataset = dict(type="EverydayShapes", train_size=16_000)
preprocessing = [
    dict(type="RemoveStrays"),
    dict(type="NormalizeToUnitBall", tolerance=0.0),
    dict(type="SamplePoints", count=1024),
]
model = dict(pictures=dict(views=[(35, 25)]))
train_cfg = dict(max_epochs=10)
