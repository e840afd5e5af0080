# SECOND's network and schedule, as OpenPCDet has them.
_base_ = ["../_base_/models/sparse_encoder.py", "../_base_/protocols/detection.py"]

amp = "off"
model = dict(type="Detection", head=dict(type="AnchorHead", norm_momentum=0.01))
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=80, micro_batch_size=4)  # the authors' share of one of eight GPUs
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=3e-3, betas=(0.95, 0.99), weight_decay=0.01),
    clip_grad=dict(max_norm=10.0),
)
# One cycle. The first entry starts the rate at a tenth, from which the second raises it to lr.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end_factor=0.1, end=2, by_epoch=False),
    dict(type="CosineAnnealingLR", eta_min_ratio=1.0, end=32, convert_to_iter_based=True),
    dict(
        type="CosineAnnealingLR", eta_min_ratio=1e-5, begin=32, end=80, convert_to_iter_based=True
    ),
    dict(type="CosineAnnealingMomentum", eta_min=0.85, end=32, convert_to_iter_based=True),
    dict(
        type="CosineAnnealingMomentum", eta_min=0.95, begin=32, end=80, convert_to_iter_based=True
    ),
]
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=3e-3))))
