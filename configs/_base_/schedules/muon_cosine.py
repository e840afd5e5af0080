# For trainings of a few thousand steps.
train_cfg = dict(max_epochs=20)
optim_wrapper = dict(
    optimizer=dict(type="MuonAdamW", lr=6e-3, weight_decay=0.05),
    clip_grad=dict(max_norm=1.0),
)
# The cosine spans the whole stage, however long that is set to be.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=50, by_epoch=False),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
