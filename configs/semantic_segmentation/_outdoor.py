# SpUNet with the augmentations and the optimiser that Pointcept gives it on SemanticKITTI.
_base_ = "_full_size.py"

model = dict(
    augmentations=[
        dict(type="RandomAxisRotation", axes="z", probability=0.5),
        dict(type="RandomScale", low=0.9, high=1.1),
        dict(type="RandomFlip"),
        dict(type="RandomJitter", sigma=0.005, limit=0.02),
    ],
    backbone=dict(init_std=0.02),
    head=dict(init_std=0.02, loss=dict(lovasz=1.0)),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=2e-3, betas=(0.95, 0.999), weight_decay=5e-3)
)
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=2e-3))))
