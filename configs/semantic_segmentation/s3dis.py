# Pointcept's recipe for SpUNet on S3DIS, scored on Area 5. It has not been trained in full.
_base_ = ["../_base_/datasets/s3dis.py", "_full_size.py"]

model = dict(backbone=dict(geometry=("xyz",), channels=dict(color=3)))
train_cfg = dict(max_epochs=3000)
optim_wrapper = dict(optimizer=dict(lr=0.1))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=0.1))))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=150, by_epoch=True, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=30))
