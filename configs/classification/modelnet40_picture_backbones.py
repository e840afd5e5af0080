# Four networks on pictures of points, under the same protocol. Three start from ImageNet's weights.
_base_ = "modelnet40.py"

_resnet = dict(type="TimmNetwork", name="resnet18", weights="timm/resnet18.tv_in1k")
model = dict(backbone=dict(_delete_=True), head=dict(hidden_widths=()))
cases = dict(
    simpleview=dict(model=dict(backbone=dict(type="SimpleView"), head=dict(hidden_widths=(128,)))),
    mvcnn=dict(model=dict(backbone=dict(type="MVCNN", network=_resnet, radius=1.5))),
    mvtn=dict(model=dict(backbone=dict(type="MVTN", network=_resnet, radius=1.5))),
    p2p=dict(model=dict(backbone=dict(type="P2P"))),
)
del _resnet
