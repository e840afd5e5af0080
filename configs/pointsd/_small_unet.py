# Both stages, with a small UNet that stage I trains from scratch on four views.
_base_ = [
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/probes.py",
]

model = dict(
    pictures=dict(type="Pictures", size=32, views=[(35, 25), (0, 0), (90, 0), (0, 90)], relief=0.0),
    augmentations=[
        dict(type="RandomScale", low=0.93, high=1.07, per_axis=True),
        dict(type="RandomShift", limit=0.025),
    ],
    teacher=dict(type="SmallDiffusion", widths=(32, 64, 128), vae=None),
)

stages = dict(
    stage1=dict(
        model=dict(
            type="PointToImage", head=dict(type="TokenProjector", loss=dict(type="MSELoss"))
        ),
        evaluation=None,
    ),
    stage2=dict(
        model=dict(
            type="FeatureAlignment",
            teacher=dict(
                _delete_=True, type="StageOneTeacher", checkpoint="${stages.stage1}", average=False
            ),
            fixed_targets=True,
            whitening=dict(type="Whitening", strength=1.0),
            head=dict(type="MLPProjector", loss=dict(type="MSELoss")),
        ),
    ),
)
