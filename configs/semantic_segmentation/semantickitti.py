# After Pointcept's recipe for SpUNet, scored on sequence 08. It has not been trained in full.
_base_ = ["../_base_/datasets/semantickitti.py", "_outdoor.py"]

model = dict(backbone=dict(geometry=("xyz",), channels=dict(intensity=1)))
train_cfg = dict(max_epochs=50)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=1e-3, by_epoch=False),
    dict(type="CosineAnnealingMomentum", eta_min=0.85, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingMomentum", eta_min=0.95, by_epoch=False),
]
