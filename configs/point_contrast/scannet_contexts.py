# Contrastive Scene Contexts, with its script's four regions. It has not been trained in full.
_base_ = "scannet.py"

model = dict(
    backbone=dict(blank=False),
    pairs=4096,
    augmentations=[
        dict(type="SimulatedView"),
        dict(type="RandomRotate"),
        dict(type="RandomAxisRotation", axes="x", degrees=180 / 64),
        dict(type="RandomAxisRotation", axes="y", degrees=180 / 64),
    ],
    head=dict(loss=dict(type="SceneContextLoss")),
)
train_cfg = dict(max_epochs=2700)  # 100,000 steps
optim_wrapper = dict(optimizer=dict(lr=0.1))
param_scheduler = [dict(type="StepLR", step_size=1000, gamma=0.99, by_epoch=False)]
