# Fine-tuning in a few hundred steps. --pretrained replaces the backbone.
_base_ = [
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/classification.py",
]

model = dict(
    type="Classification",
    augmentations=[
        dict(type="ShufflePoints"),
        dict(type="RandomScale", low=0.85, high=1.18, per_axis=True),
        dict(type="RandomShift", limit=0.03),
    ],
    head=dict(
        type="ClassifierHead",
        hidden_widths=(256,),
        dropout=0.3,
        loss=dict(type="CrossEntropyLoss", smoothing=0.2),
    ),
)
optim_wrapper = dict(
    optimizer=dict(lr=3e-3),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult="${backbone_lr_mult}"))),
)
backbone_lr_mult = 0.5
stages = dict(scratch=dict(backbone_lr_mult=1.0, optim_wrapper=dict(optimizer=dict(lr=3e-3))))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=2, by_epoch=True, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=10))
