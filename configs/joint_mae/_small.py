_base_ = "../_base_/small_pretraining.py"

model = dict(
    type="JointMAE",
    head=dict(type="JointDecoder", own_depth=0, num_heads=4, mlp_ratio=2),
    cells=4,
    cell_size=6,
    point_size=1,
    pixel_weight=0.1,
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
