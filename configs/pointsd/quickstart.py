# Both stages on generated shapes, in minutes and with no download.
_base_ = ["../_base_/datasets/procedural.py", "_small_unet.py"]

model = dict(backbone=dict(variant="point_bert", width=128, num_patches=24, patch_size=24))
train_dataloader = dict(batch_size=32)
stages = dict(
    stage1=dict(train_cfg=dict(max_epochs=3)),
    stage2=dict(train_cfg=dict(max_epochs=10)),
)
