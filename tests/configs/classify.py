# A classifier from scratch in seconds.
_base_ = "finetune.py"

model = dict(backbone=dict(width=8, depth=1, num_patches=8, patch_size=8))
