# On coordinates alone, in minutes. --pretrained replaces the backbone.
_base_ = [
    "../_base_/models/sparse_unet_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/segmentation.py",
]

model = dict(
    type="SemanticSegmentation",
    augmentations=[
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomScale", low=0.85, high=1.18, per_axis=True),
        dict(type="RandomShift", limit=0.02, relative=True),
    ],
    head=dict(type="PointHead", loss=dict(type="SegmentationLoss")),
)
optim_wrapper = dict(optimizer=dict(lr=1e-2))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=1e-2))))
