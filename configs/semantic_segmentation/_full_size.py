_base_ = [
    "../_base_/models/sparse_unet.py",
    "../_base_/schedules/sgd_one_cycle.py",
    "../_base_/protocols/segmentation.py",
]

amp = "fp16"
model = dict(
    type="SemanticSegmentation",
    merging=0.8,
    augmentations=[
        dict(type="RandomSubset", low=0.8, high=0.8, probability=0.2),
        dict(type="RandomAxisRotation", axes="z", probability=0.5),
        dict(type="RandomAxisRotation", axes="x", degrees=180 / 64, probability=0.5),
        dict(type="RandomAxisRotation", axes="y", degrees=180 / 64, probability=0.5),
        dict(type="RandomScale", low=0.9, high=1.1),
        dict(type="RandomFlip"),
        dict(type="RandomJitter", sigma=0.005, limit=0.02),
        dict(type="ElasticDistortion", spacing=0.2, magnitude=0.4),
        dict(type="ElasticDistortion", spacing=0.8, magnitude=1.6),
        dict(type="RandomAutoContrast", probability=0.2),
        dict(type="RandomColors", tint=0.05, noise=0.05),
    ],
    head=dict(type="PointHead", loss=dict(type="SegmentationLoss")),
)
train_dataloader = dict(batch_size=12, num_workers=4)
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=0.05))))
