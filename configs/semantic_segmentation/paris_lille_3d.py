# SpUNet on coordinates alone, scored on Lille2. It has not been trained in full.
_base_ = ["../_base_/datasets/paris_lille_3d.py", "_large_scans.py"]
