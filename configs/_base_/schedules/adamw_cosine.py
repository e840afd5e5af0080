train_cfg = dict(max_epochs=300)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1.25e-4, weight_decay=0.01),
    clip_grad=dict(max_norm=1.0),
)
# The cosine spans the whole stage, however long that is set to be.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, end=10, by_epoch=True, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
