# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/datasets/shapenet55.py", "../_base_/protocols/probes.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=8192)]
amp = "off"
model = dict(
    type="PUNet",
    backbone=dict(
        type="PointNet2",
        num_centers=(1024, 512, 256, 128),
        scales=[
            [(0.05, 32, (32, 32, 64))],
            [(0.1, 32, (64, 64, 128))],
            [(0.2, 32, (128, 128, 256))],
            [(0.3, 32, (256, 256, 512))],
        ],
        global_widths=(),
        norm=False,
        init="xavier_uniform",
    ),
    patch_points=4096,
    augmentations=[
        dict(type="RandomAxisRotation", axes="z"),
        dict(type="RandomAxisRotation", axes="y"),
        dict(type="RandomAxisRotation", axes="x"),
        dict(type="RandomScale", low=0.9, high=1.1),
        dict(type="RandomShift", limit=0.1),
    ],
    perturb_input=True,
    head=dict(type="Upsampler", ratio=4, init="xavier_uniform", loss=dict(type="EarthMoverLoss")),
)
train_dataloader = dict(batch_size=28, num_workers=4)
train_cfg = dict(max_epochs=120)
optim_wrapper = dict(
    optimizer=dict(type="Adam", lr=1e-3, weight_decay=1e-5),
    paramwise_cfg=dict(custom_keys={"head.places.2": dict(decay_mult=0.0)}),  # the last layer
)
