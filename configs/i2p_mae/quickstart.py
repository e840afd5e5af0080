# Generated shapes, in minutes and with no download.
_base_ = ["../_base_/datasets/procedural.py", "_small.py"]

train_dataloader = dict(batch_size=32)
train_cfg = dict(max_epochs=8)
