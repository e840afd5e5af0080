# The recipe of Point Transformer V3's paper. It has not been trained in full.
_base_ = "scannet.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="PointTransformerV3",
        voxel_size="${voxel_size}",
        geometry=(),
        channels=dict(color=3, normal=3),
    ),
    head=dict(init_std=None, loss=dict(lovasz=1.0)),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=6e-3, betas=(0.95, 0.999), weight_decay=0.05),
    paramwise_cfg=dict(
        custom_keys={"backbone.encoder": dict(lr_mult=0.1), "backbone.decoder": dict(lr_mult=0.1)}
    ),
)
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=6e-3))))
