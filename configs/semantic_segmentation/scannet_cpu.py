# A few real ScanNet rooms, on coordinates alone. So few are soon learned by heart.
_base_ = ["../_base_/datasets/scannet_rooms.py", "_small.py"]

model = dict(
    merging=0.8,
    turns=6,
    augmentations=[
        dict(type="RandomSubset", low=0.3, high=1.0),
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomTilt", sigma=0.02, limit=0.05),
        dict(type="RandomScale", low=0.65, high=1.5, per_axis=True),
        dict(type="ElasticDistortion", spacing=0.8, magnitude=0.8),
        dict(type="RandomShift", limit=0.04, relative=True),
    ],
)
train_cfg = dict(max_epochs=260)
default_hooks = dict(checkpoint=dict(interval=20))
