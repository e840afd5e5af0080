# A number for each of your own files, from the column value or label of labels.csv.
_base_ = [
    "../_base_/datasets/folder.py",
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/_transfer.py",
]

dataset = dict(label_type="number")
auto = dict(keep_size=True)
model = dict(
    type="Regression",
    # Nothing scales or turns a cloud, since that could change its value.
    augmentations=[dict(type="ShufflePoints")],
    head=dict(type="MLPProjector", hidden_width=256, norm=False),
)
evaluation = dict(type="RegressionProtocol")
train_dataloader = dict(batch_size=16)
budget = dict(clouds=3200, least_epochs=10, most_epochs=60)
train_cfg = dict(max_epochs=None)
optim_wrapper = dict(
    optimizer=dict(lr=3e-3),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult="${backbone_lr_mult}"))),
)
backbone_lr_mult = 0.5
stages = dict(scratch=dict(backbone_lr_mult=1.0))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=2, by_epoch=True, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
default_hooks = dict(checkpoint=dict(interval=10))
