# Pointcept's schedule for SpUNet: a warm-up over 5% of its epochs, then a cosine. The momentum
# falls to 0.85 in the warm-up, and then rises again. The cosines span the stage, however long.
train_cfg = dict(max_epochs=800)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.05, momentum=0.95, nesterov=True, weight_decay=1e-4)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=40, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-5, by_epoch=False),
    dict(type="CosineAnnealingMomentum", eta_min=0.85, end=40, convert_to_iter_based=True),
    dict(type="CosineAnnealingMomentum", eta_min=0.95, by_epoch=False),
]
