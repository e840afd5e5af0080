_base_ = ["../_base_/datasets/procedural.py", "_small_unet.py"]

model = dict(backbone=dict(num_patches=24, patch_size=24))
train_dataloader = dict(batch_size=32)
stages = dict(
    stage1=dict(train_cfg=dict(max_epochs=4)),
    stage2=dict(train_cfg=dict(max_epochs=10)),
)
