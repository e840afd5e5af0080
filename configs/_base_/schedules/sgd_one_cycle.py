# Pointcept's schedule for SpUNet: a warm-up over 5% of its epochs, then a cosine.
train_cfg = dict(max_epochs=800)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.05, momentum=0.9, nesterov=True, weight_decay=1e-4)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=40, by_epoch=True, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
