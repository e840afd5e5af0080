_base_ = "../_base_/small_pretraining.py"

model = dict(
    type="PointFEMAE",
    backbone=dict(type="LocalTransformer", k=4),
    mask_ratio=0.7,
    head=dict(type="PatchDecoder", depth=1, num_heads=4, mlp_ratio=2, drop_path=0.0),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
