# The paper's network and schedule on ModelNet40's train split without its labels: minutes on a GPU.
_base_ = "shapenet.py"

data_root = "data/modelnet40"
dataset = dict(_delete_=True, type="ModelNet", root="${data_root}")
amp = "auto"
default_hooks = dict(collapse=dict(interval=20))
