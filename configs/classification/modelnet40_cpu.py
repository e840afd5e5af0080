# Fine-tuning on all of ModelNet40's labels, in minutes, with some shapes as flawed scans.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    augmentations=[dict(type="SimulatedScan", probability=0.06), *_base_.model.augmentations]
)
train_cfg = dict(max_epochs=16)
