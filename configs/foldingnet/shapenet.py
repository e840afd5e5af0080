# The authors' recipe FoldingNetOrthoRot, at full size. It has not been trained in full.
_base_ = ["../_base_/datasets/shapenet55.py", "../_base_/protocols/probes.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=2048)]
amp = "off"
model = dict(
    type="FoldingNet",
    backbone=dict(type="FoldingEncoder", graph_depth=1, init="lecun_uniform"),
    augmentations=[dict(type="RandomAxisRotation", right_angles=True)],
    head=dict(
        type="FoldingDecoder", grid=45, init="lecun_uniform", loss=dict(type="MaxChamferLoss")
    ),
)
train_dataloader = dict(batch_size=16, num_workers=4)
train_cfg = dict(max_epochs=330)
optim_wrapper = dict(
    optimizer=dict(type="Adam", lr=1e-4, weight_decay=1e-6), paramwise_cfg=dict(bias_decay_mult=0.0)
)
