# One linear layer on a frozen backbone. Not trained in full.
_base_ = ["../_base_/datasets/scannet.py", "_full_size.py"]

model = dict(frozen=True, merging=0.0, head=dict(standardize=True))
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(optimizer=dict(momentum=0.9))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
