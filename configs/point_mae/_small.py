_base_ = [
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/probes.py",
]

model = dict(
    type="PointMAE",
    mask_ratio=0.6,
    augmentations=[
        dict(type="RandomScale", low=0.8, high=1.25, per_axis=True),
        dict(type="RandomShift", limit=0.05),
    ],
    head=dict(
        type="PatchDecoder",
        depth=1,
        num_heads=4,
        mlp_ratio=2,
        drop_path=0.0,
        loss=dict(type="ChamferLoss"),
    ),
)
