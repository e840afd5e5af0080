# PointGroup on the furniture of generated rooms, in minutes and with no download.
_base_ = "../semantic_segmentation/quickstart.py"

model = dict(type="PointGroup", unit=12, radius=1.5)
evaluation = dict(type="InstanceProtocol")
