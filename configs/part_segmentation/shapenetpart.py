# Part segmentation on ShapeNetPart, by the protocol of Point-MAE and PointSD.
_base_ = [
    "../_base_/datasets/shapenetpart.py",
    "../_base_/models/transformer.py",
    "../_base_/schedules/point_mae.py",
    "../_base_/protocols/part_segmentation.py",
]

model = dict(
    type="PartSegmentation",
    backbone=dict(
        variant="point_mae", num_patches=128, class_token=False, num_levels=3, init_std="pytorch"
    ),
    augmentations=[
        dict(type="RandomScale", low=0.8, high=1.25),
        dict(type="RandomShift", limit=0.1),
    ],
    head=dict(type="PartMLPHead", loss=dict(type="CrossEntropyLoss")),
)
amp = "off"
train_dataloader = dict(num_workers=4)
optim_wrapper = dict(optimizer=dict(lr=2e-4))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=2e-4))))
