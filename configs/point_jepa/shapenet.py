# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/full_size_pretraining.py", "../_base_/models/transformer.py"]

model = dict(
    type="PointJEPA",
    backbone=dict(
        variant="point_mae",
        qkv_bias=True,
        dropout=0.1,
        attention_dropout=0.05,
        drop_path=0.25,
        init_std=None,
    ),
    augmentations=[
        dict(type="RandomScale", low=0.8, high=1.2, per_axis=True),
        dict(type="Renormalize"),
        dict(type="RandomRotate"),
    ],
    head=dict(type="TokenPredictor"),
)
amp = "fp16"
sync_batch_norm = True
train_dataloader = dict(batch_size=512, num_workers=4)
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=31, by_epoch=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, by_epoch=True),
]
evaluation = dict(probes=dict(linear=dict(C=0.012)))
