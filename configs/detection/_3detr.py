# 3DETR's network and schedule.
_base_ = "../_base_/protocols/detection.py"

amp = "off"
model = dict(
    type="Detection",
    backbone=dict(
        type="SceneTransformer",
        num_patches=2048,
        patch_size=64,
        init="kaiming_normal",
        block_init="xavier_uniform",
    ),
    head=dict(type="QueryHead", block_init="xavier_uniform"),
)
train_dataloader = dict(batch_size=8, num_workers=4)
train_cfg = dict(max_epochs=1080)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.1), clip_grad=dict(max_norm=0.1)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=2e-3, end=9, by_epoch=True, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, by_epoch=False),
]
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=5e-4))))
