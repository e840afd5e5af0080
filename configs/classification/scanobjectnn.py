# Fine-tuning on ScanObjectNN, by Point-MAE's protocol. Choose with dataset.variant.
_base_ = ["../_base_/datasets/scanobjectnn.py", "_full_size.py"]

model = dict(backbone=dict(num_patches=128))
