# A Transformer that a CPU trains in minutes.
model = dict(
    backbone=dict(
        type="PointTransformer",
        variant="point_mae",
        width=192,
        depth=3,
        num_heads=4,
        mlp_ratio=2,
        embed_widths=(32, 64, 64),
        num_patches=32,
        patch_size=32,
        drop_path=0.0,
    )
)
