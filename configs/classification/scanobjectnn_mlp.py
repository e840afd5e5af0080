# A three-layer head on the frozen encoder, on ScanObjectNN.
_base_ = "scanobjectnn.py"

model = dict(
    frozen=True,
    backbone=dict(_delete_=True, type="PointTransformer", num_patches=128),
    head=dict(standardize=True),
)
