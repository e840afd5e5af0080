_base_ = ["../_base_/datasets/modelnet40.py", "_small_unet.py"]

stages = dict(
    stage1=dict(train_cfg=dict(max_epochs=6)),
    stage2=dict(train_cfg=dict(max_epochs=20)),
)
