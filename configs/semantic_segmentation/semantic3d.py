# SpUNet on colour, scored on two of the training scans. It has not been trained in full.
_base_ = ["../_base_/datasets/semantic3d.py", "_large_scans.py"]

model = dict(backbone=dict(channels=dict(color=3)))
