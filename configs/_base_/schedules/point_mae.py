# Point-MAE's AdamW, which decays no bias, normalisation weight or token.
train_cfg = dict(max_epochs=300)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05),
    paramwise_cfg=dict(
        bias_decay_mult=0.0,
        norm_decay_mult=0.0,
        flat_decay_mult=0.0,
        custom_keys=dict(_token=dict(decay_mult=0.0)),
    ),
    clip_grad=dict(max_norm=10.0),
)
# The rate moves once an epoch. It meets the cosine after 10 epochs, as `end` is not included.
# The cosine spans the whole stage, however long that is set to be.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, end=11, by_epoch=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, by_epoch=True),
]
