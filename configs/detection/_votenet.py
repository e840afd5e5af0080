# VoteNet's network and schedule.
_base_ = "../_base_/protocols/detection.py"

amp = "off"
model = dict(
    type="Detection",
    backbone=dict(
        type="PointNet2",
        scales=[
            [(0.2, 64, (64, 64, 128))],
            [(0.4, 32, (128, 128, 256))],
            [(0.8, 16, (128, 128, 256))],
            [(1.2, 16, (128, 128, 256))],
        ],
        num_centers=(2048, 1024, 512, 256),
        global_widths=(),
        height=True,
        scaled=True,
        init="kaiming_normal",
    ),
    head=dict(type="VoteHead", init="kaiming_normal"),
)
train_dataloader = dict(batch_size=8, num_workers=4)
train_cfg = dict(max_epochs=180)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3))
param_scheduler = [dict(type="MultiStepLR", milestones=[80, 120, 160], gamma=0.1)]
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=1e-3))))
