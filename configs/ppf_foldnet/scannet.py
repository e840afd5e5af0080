# About the paper's network, on ScanNet in place of 3DMatch. It has not been trained in full.
_base_ = ["../_base_/datasets/scannet.py", "../_base_/protocols/_splits.py"]

amp = "off"
model = dict(
    type="PPFFoldNet",
    backbone=dict(type="PairFeatureNet", num_patches=16, patch_size=1024, init="xavier_normal"),
    head=dict(type="FoldingDecoder", grid=32, widths=(256, 128, 64, 32), init="xavier_normal"),
)
train_dataloader = dict(batch_size=2, num_workers=4)
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3, weight_decay=1e-6))
param_scheduler = [dict(type="ExponentialLR", gamma=0.977)]
evaluation = dict(type="MatchingProtocol", pairs=1)
default_hooks = dict(collapse=dict(samples=8))
