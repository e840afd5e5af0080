# 3DETR-m's recipe for SUN RGB-D. It has not been trained in full.
_base_ = "sunrgbd_3detr.py"

model = dict(
    backbone=dict(attention_radii=(0.16, 0.64, 1.44), halving=True),
    head=dict(projection_depth=2, weights=dict(label=0.8)),
)
