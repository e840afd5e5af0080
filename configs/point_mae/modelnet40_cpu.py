# A small Transformer, on ModelNet40's train split without its labels.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(mask_ratio=0.8)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(max_epochs=18)
