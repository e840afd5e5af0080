_base_ = [
    "../_base_/models/sparse_unet_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/point_probe.py",
]

model = dict(
    type="DepthContrast",
    negatives=256,
    momentum=0.95,
    width=64,
    augmentations=[
        dict(type="RandomCuboid", low=0.8, high=1.0),
        dict(type="RandomPatchDrop", low=0.1, high=0.3),
        dict(type="RandomSubset", low=0.6, high=0.9),
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomScale", low=0.85, high=1.18),
        dict(type="RandomShift", limit=0.05, relative=True),
    ],
    head=dict(type="MLPProjector", hidden_width=128, activation="relu"),
)
train_dataloader = dict(batch_size=4)
