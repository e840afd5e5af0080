# Eight networks from scratch on ModelNet40, under one protocol.
_base_ = "modelnet40.py"

model = dict(backbone=dict(_delete_=True), head=dict(hidden_widths=(512, 256)))
cases = dict(
    pointnet=dict(model=dict(backbone=dict(type="PointNet"), head=dict(dropout=(0.0, 0.4)))),
    pointnet2=dict(model=dict(backbone=dict(type="PointNet2"), head=dict(dropout=0.4))),
    pointnet2_multi=dict(model=dict(backbone=dict(type="PointNet2", scales="multi"))),
    dgcnn=dict(
        model=dict(
            backbone=dict(type="DGCNN"), head=dict(activation="leaky_relu", bias=(False, True))
        )
    ),
    pointnext=dict(model=dict(backbone=dict(type="PointNeXt"), head=dict(bias=False))),
    pointmlp=dict(model=dict(backbone=dict(type="PointMLP"))),
    pointcnn=dict(model=dict(backbone=dict(type="PointCNN"), head=dict(hidden_widths=()))),
    rgcnn=dict(model=dict(backbone=dict(type="RGCNN"), head=dict(hidden_widths=(512, 128)))),
)
