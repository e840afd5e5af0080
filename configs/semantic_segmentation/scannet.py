# Pointcept's recipe for SpUNet on ScanNet. It has not been trained in full.
_base_ = ["../_base_/datasets/scannet.py", "_full_size.py"]

model = dict(
    backbone=dict(geometry=(), channels=dict(color=3, normal=3), init_std=0.02),
    head=dict(init_std=0.02),
)
