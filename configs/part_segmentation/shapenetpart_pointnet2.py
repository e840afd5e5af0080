# ShapeNetPart with PointNet++ and its own decoder, under Point-MAE's protocol.
_base_ = "shapenetpart.py"

model = dict(
    backbone=dict(_delete_=True, type="PointNet2", absolute_xyz=True),
    head=dict(type="PropagationHead"),
)
