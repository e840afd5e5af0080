# The paper's recipe at full size. It has not been trained in full.
_base_ = "_shapenet.py"

model = dict(
    type="CrossPoint",
    width=256,
    head=dict(loss=dict(type="NTXentLoss", temperature=0.1)),
    picture_jitter=dict(type="PictureJitter", strength=0.4, mirror=True),
    image_tower=dict(type="ResNet"),
    image_head=dict(
        type="MLPProjector",
        hidden_width=512,
        activation="relu",
        bias=False,
        loss=dict(type="NTXentLoss", temperature=0.1),
    ),
)
amp = "off"
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=True)]
