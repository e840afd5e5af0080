# ModelNet40's train split without its labels, with a small UNet as the teacher.
_base_ = ["../_base_/datasets/modelnet40.py", "_small_unet.py"]

stages = dict(
    stage1=dict(train_cfg=dict(max_epochs=4)),
    stage2=dict(train_cfg=dict(max_epochs=16)),
)
