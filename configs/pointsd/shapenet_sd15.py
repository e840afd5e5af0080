# The paper's recipe at full size. It has not been trained in full: see projects/pointsd/README.md.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/models/transformer.py",
    "../_base_/schedules/adamw_cosine.py",
]

model = dict(
    # PyTorch's own initialisation.
    backbone=dict(init_std=None, class_token_std=0.0, class_position_std=1.0),
    # Set `folder` to use ULIP's renders, as the paper does.
    pictures=dict(type="Pictures", size=64, views=[(0, 25)], folder=None, interpolation="bicubic"),
    mirror=True,
    mixing=dict(type="Mixing", probability=0.5),
    augmentations=[
        dict(type="RandomPointDropout", max_rate=0.875),
        dict(type="RandomScale", low=0.8, high=1.25),
        dict(type="RandomShift", limit=0.1),
        dict(type="RandomTilt", sigma=0.06, limit=0.18),
        dict(type="RandomRotate"),
    ],
    teacher=dict(
        type="StableDiffusion", name="stable-diffusion-v1-5/stable-diffusion-v1-5", vae=None
    ),
)

train_dataloader = dict(num_workers=2, drop_last=False)
param_scheduler = [dict(type="WarmupCosineLR", warmup=10 / 300, by_epoch=False)]
stages = dict(
    stage1=dict(
        model=dict(
            type="PointToImage",
            timesteps=(500, 1000),
            head=dict(type="TokenProjector", num_tokens=4, loss=dict(type="MSELoss")),
        ),
        evaluation=None,
    ),
    stage2=dict(
        model=dict(
            type="FeatureAlignment",
            teacher=dict(_delete_=True, type="StageOneTeacher", checkpoint="${stages.stage1}"),
            head=dict(type="AlignmentProjector", loss=dict(type="MSELoss")),
        ),
        train_cfg=dict(max_steps=120_000),  # the weights that the authors recommend
    ),
)
