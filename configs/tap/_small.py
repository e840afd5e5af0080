_base_ = "../_base_/small_pretraining.py"

model = dict(
    type="TAP",
    augmentations=[
        dict(type="RandomScale", low=0.9, high=1.1, per_axis=True),
        dict(type="Renormalize"),
    ],
    head=dict(
        type="PhotographDecoder",
        width=64,
        depth=1,
        num_heads=2,
        mlp_ratio=2,
        dropout=0.0,
        cells=4,
        strides=(2, 2, 2),
    ),
    pictures=dict(type="Pictures", size=32, views=[(30 * step, 30) for step in range(12)]),
    views=1,
    points=32,
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
