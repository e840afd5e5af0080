# The paper's task, with the DGCNN and the schedule of OcCo's version. Not trained in full.
_base_ = ["../_base_/datasets/shapenet55.py", "../_base_/protocols/probes.py"]

amp = "off"
model = dict(
    type="Jigsaw3D",
    backbone=dict(type="DGCNN", widths=((64, 64), (64, 64), (64,)), mean_pool=False),
    cells=3,
    head=dict(
        type="LocalHead",
        hidden_widths=(512, 256),
        activation="leaky_relu",
        bias=False,
        dropout=(0.0, 0.5),
    ),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=200)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9))
param_scheduler = [dict(type="CosineAnnealingLR", eta_min=1e-3)]
