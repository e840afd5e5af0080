# Generated shapes, in minutes and with no download.
_base_ = ["../_base_/datasets/procedural.py", "_small.py"]

model = dict(backbone=dict(width=128, num_patches=24, patch_size=24))
train_dataloader = dict(batch_size=32)
train_cfg = dict(max_epochs=10)
