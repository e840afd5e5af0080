# The papers' Transformer: 21.9 million weights.
model = dict(
    backbone=dict(
        type="PointTransformer",
        variant="point_bert",
        width=384,
        depth=12,
        num_heads=6,
        num_patches=64,
        patch_size=32,
        drop_path=0.1,
        init_std=0.02,
    )
)
