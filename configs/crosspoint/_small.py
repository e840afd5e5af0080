_base_ = [
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/probes.py",
]

model = dict(
    type="CrossPoint",
    width=128,
    augmentations=[
        dict(type="ShufflePoints"),
        dict(type="RandomScale", low=0.75, high=1.33, per_axis=True),
        dict(type="RandomShift", limit=0.1),
        dict(type="RandomJitter", sigma=0.01),
    ],
    head=dict(
        type="MLPProjector", activation="relu", loss=dict(type="NTXentLoss", temperature=0.1)
    ),
    pictures=dict(
        type="Pictures",
        size=48,
        views=[(azimuth, 25) for azimuth in range(35, 360, 45)],
        relief=0.0,
    ),
    picture_jitter=dict(type="PictureJitter", strength=0.0, mirror=True),
    image_tower=dict(
        type="ResNet", depths=(1, 1, 1, 1), widths=(32, 64, 96, 128), bottleneck=False
    ),
    image_head=dict(
        type="MLPProjector",
        hidden_width=256,
        activation="relu",
        bias=False,
        loss=dict(type="NTXentLoss", temperature=0.1),
    ),
)
