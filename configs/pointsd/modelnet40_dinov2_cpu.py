# Stage II alone, taught by DINOv2.
_base_ = ["../_base_/datasets/modelnet40.py", "_dinov2.py", "../_base_/protocols/probes.py"]

train_cfg = dict(max_epochs=17)
