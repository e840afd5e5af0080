# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/full_size_pretraining.py", "../_base_/schedules/point_mae.py"]

model = dict(
    type="PointFEMAE",
    backbone=dict(type="LocalTransformer", init_std=0.02),
    mask_ratio=0.6,
    augmentations=[dict(type="RandomRotate")],
    head=dict(type="PatchDecoder", depth=4, num_heads=6, drop_path=0.0),
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(optimizer=dict(lr=1e-3), clip_grad=None)
