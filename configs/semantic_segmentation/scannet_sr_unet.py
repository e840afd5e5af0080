# The same on colour alone, for PointContrast's and DepthContrast's networks. Not trained in full.
_base_ = ["../_base_/datasets/scannet.py", "_full_size.py"]

model = dict(backbone=dict(variant="sr_unet", geometry=(), channels=dict(color=3), blank=False))
