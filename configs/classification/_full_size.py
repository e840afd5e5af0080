# Point-MAE's fine-tuning. --pretrained replaces the backbone; without it, only `scratch` runs.
_base_ = [
    "../_base_/models/transformer.py",
    "../_base_/schedules/point_mae.py",
    "../_base_/protocols/classification.py",
]

model = dict(
    type="Classification",
    # From scratch the authors keep PyTorch's initialisation, whatever their pre-training draws.
    backbone=dict(
        variant="point_mae",
        class_token=True,
        init_std="pytorch",
        class_token_std=0.02,
        class_position_std=0.02,
    ),
    augmentations=[
        dict(type="ShufflePoints"),
        dict(type="RandomScale", low=2 / 3, high=3 / 2, per_axis=True),
        dict(type="RandomShift", limit=0.2),
    ],
    head=dict(type="ClassifierHead", hidden_widths=(256, 256), loss=dict(type="CrossEntropyLoss")),
)
amp = "off"
train_dataloader = dict(num_workers=4)
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=5e-4))))
