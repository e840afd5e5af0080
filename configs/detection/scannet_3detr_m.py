# 3DETR-m's recipe for ScanNet. It has not been trained in full.
_base_ = "scannet_3detr.py"

# The authors' code squares the paper's radii, and compares them with plain distances.
model = dict(
    backbone=dict(attention_radii=(0.16, 0.64, 1.44), halving=True, dropout=0.3),
    head=dict(projection_depth=2),
)
