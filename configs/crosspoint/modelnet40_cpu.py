# A small Transformer and a small ResNet, on ModelNet40's train split without its labels.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

train_cfg = dict(max_epochs=6)
