# What the papers that pre-train a Transformer on ShapeNet55 share.
_base_ = ["datasets/shapenet55.py", "protocols/probes.py"]

amp = "off"
preprocessing = [dict(type="SamplePoints", count=1024), dict(type="NormalizeToUnitBall")]
