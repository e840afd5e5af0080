# Pointcept's recipe for PointGroup on ScanNet. It has not been trained in full.
_base_ = "../semantic_segmentation/scannet.py"

preprocessing = [dict(type="SceneWindow", voxel_size="${voxel_size}", side=800)]  # whole scenes
model = dict(
    type="PointGroup",
    unit=50,
    radius=1.5,
    merging=0.0,
    augmentations=[
        dict(type="RandomSubset", low=0.8, high=0.8, probability=0.5),
        dict(type="RandomAxisRotation", axes="z", probability=0.5),
        dict(type="RandomAxisRotation", axes="x", degrees=180 / 64, probability=0.5),
        dict(type="RandomAxisRotation", axes="y", degrees=180 / 64, probability=0.5),
        dict(type="RandomScale", low=0.9, high=1.1),
        dict(type="RandomFlip"),
        dict(type="RandomJitter", sigma=0.005, limit=0.02),
        dict(type="ElasticDistortion", spacing=0.2, magnitude=0.4),
        dict(type="ElasticDistortion", spacing=0.8, magnitude=1.6),
        dict(type="RandomAutoContrast", probability=0.2),
        dict(type="RandomColors", tint=0.1, noise=0.05),
        dict(type="RandomBall", low=0.8, high=0.8),
    ],
    head=dict(init_std=None),
)
evaluation = dict(type="InstanceProtocol")
optim_wrapper = dict(optimizer=dict(lr=0.1, momentum=0.9))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=0.1))))
param_scheduler = [dict(type="PolyLR", power=0.9, by_epoch=False)]
