# ShapeNetPart with DGCNN's part network, under Point-MAE's protocol.
_base_ = "shapenetpart.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="DGCNN",
        k=40,
        widths=((64, 64), (64, 64), (64,)),
        mean_pool=False,
        transform_net=True,
    ),
    head=dict(
        local_widths=(),
        widths=(256, 256, 128),
        dropout=(0.5, 0.5, 0.0),
        coords=False,
        activation="leaky_relu",
        bias=False,
    ),
)
