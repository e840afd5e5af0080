# Pointcept's recipe for SpUNet on S3DIS, scored on Area 5. It has not been trained in full.
_base_ = ["../_base_/datasets/s3dis.py", "_full_size.py"]

model = dict(
    backbone=dict(geometry=("xyz",), channels=dict(color=3), init_std=0.02),
    head=dict(init_std=0.02),
)
train_cfg = dict(max_epochs=3000)
optim_wrapper = dict(optimizer=dict(lr=0.1, momentum=0.9))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=0.1))))
param_scheduler = [dict(type="PolyLR", power=0.9, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=30))
