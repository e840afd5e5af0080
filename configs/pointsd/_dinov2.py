# Stage II alone, taught by DINOv2.
_base_ = [
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
]

model = dict(
    type="FeatureAlignment",
    pictures=dict(
        type="Pictures", size=84, views=[(35, 25), (125, 25), (0, 0), (90, 0), (0, 90)], relief=0.0
    ),
    augmentations=[
        dict(type="RandomScale", low=0.93, high=1.07, per_axis=True),
        dict(type="RandomShift", limit=0.025),
    ],
    # On depth pictures, the middle blocks' patch tokens tell shapes apart better than the last.
    teacher=dict(type="TransformersModel", name="facebook/dinov2-small", blocks=7, pool="mean"),
    whitening=dict(type="Whitening", strength=0.7),
    head=dict(type="MLPProjector", loss=dict(type="MSELoss")),
)
