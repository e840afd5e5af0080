# The paper's recipe, on ScanNet's train split alone. It has not been trained in full.
_base_ = ["../_base_/datasets/scannet.py", "../_base_/protocols/point_probe.py"]

amp = "bf16"
preprocessing = [dict(type="RoomWindow", voxel_size="${voxel_size}")]
model = dict(
    type="Sonata",
    backbone=dict(
        type="SonataEncoder", voxel_size="${voxel_size}", channels=dict(color=3, normal=3)
    ),
    head=dict(type="PrototypeHead"),
    colors=[dict(type="RandomColors", brightness=0.4, contrast=0.4, saturation=0.2, tint=0.05)],
    augmentations=[
        dict(type="RandomScale", low=0.9, high=1.1),
        dict(type="RandomAxisRotation", axes="z", probability=0.8),
        dict(type="RandomAxisRotation", axes="x", degrees=180 / 64, probability=0.8),
        dict(type="RandomAxisRotation", axes="y", degrees=180 / 64, probability=0.8),
        dict(type="RandomFlip"),
        dict(type="RandomJitter", sigma=0.005, limit=0.02),
        dict(type="ElasticDistortion", spacing=0.2, magnitude=0.4),
        dict(type="ElasticDistortion", spacing=0.8, magnitude=1.6),
    ],
)
train_dataloader = dict(batch_size=96, num_workers=4)
train_cfg = dict(max_epochs=200, micro_batch_size=3)  # the authors' batch on each of 32 GPUs
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=4e-3, weight_decay=0.04),
    clip_grad=dict(max_norm=3.0),
    paramwise_cfg=dict(
        # Each block's rate is 0.9 of the next one's.
        custom_keys={
            f"backbone.encoder.{stage}.{block}.": dict(lr_mult=0.9 ** (23 - first - block))
            for stage, (first, depth) in enumerate([(0, 3), (3, 3), (6, 3), (9, 12), (21, 3)])
            for block in range(depth)
        }
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=10, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-4, by_epoch=False),
    dict(
        type="CosineAnnealingParamScheduler", param_name="weight_decay", eta_min=0.2, by_epoch=False
    ),
]
