_base_ = [
    "../_base_/models/sparse_unet_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/point_probe.py",
]

model = dict(
    type="MaskedSceneContrast",
    pairs=512,
    mask_size=3,
    augmentations=[
        dict(type="RandomBall", low=0.6, high=0.8),
        dict(type="RandomSubset", low=0.6, high=0.9),
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomScale", low=0.85, high=1.18),
        dict(type="RandomShift", limit=0.05, relative=True),
    ],
    contrast=dict(type="PointInfoNCELoss", temperature=0.4),
)
