_base_ = ["../_base_/schedules/muon_cosine.py", "../_base_/protocols/point_probe.py"]

model = dict(
    type="Sonata",
    backbone=dict(
        type="SonataEncoder",
        voxel_size="${voxel_size}",
        geometry=("offset", "height", "one"),
        widths=(16, 32, 64, 96),
        depths=(1, 1, 1, 1),
        chunk_size=64,
        mlp_ratio=2,
        drop_path=0.0,
    ),
    head=dict(type="PrototypeHead", hidden_width=256, width=64, prototypes=256),
    level=1,
    local_views=2,
    mask_size=(2, 5),
    mask_ratio=(0.2, 0.5),
    radius=3,
    momentum=(0.95, 0.995),
    augmentations=[
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomScale", low=0.85, high=1.18),
    ],
)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
