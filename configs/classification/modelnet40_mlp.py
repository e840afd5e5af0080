# A three-layer head on the frozen encoder, on ModelNet40.
_base_ = "modelnet40.py"

model = dict(
    frozen=True,
    backbone=dict(_delete_=True, type="PointTransformer"),  # every setting is the checkpoint's
    head=dict(standardize=True),
)
