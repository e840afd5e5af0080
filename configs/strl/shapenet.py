# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/datasets/shapenet55.py", "../_base_/protocols/probes.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=2048)]
amp = "off"
model = dict(
    type="STRL",
    backbone=dict(type="DGCNN", k=40),
    augmentations=[
        dict(type="RandomDensify"),
        dict(
            type="RandomCuboid", low=0.6, high=1.0, inside=True, least_points=2048, probability=0.5
        ),
        dict(type="Renormalize"),
        dict(
            type="RandomPatchDrop",
            low=0.3,
            high=0.6,
            inside=True,
            least_points=2048,
            probability=0.5,
        ),
        dict(type="RandomScale", low=0.8, high=1.25),
        dict(type="RandomTilt", sigma=0.06, limit=0.18),
        dict(type="RandomShift", limit=0.1, relative=True),
        dict(type="RandomJitter", sigma=0.01, limit=0.05),
        dict(type="RandomPointDropout", max_rate=0.875),
        dict(type="RandomResample", count=2048),
    ],
    head=dict(
        type="MLPProjector",
        hidden_width=4096,
        activation="relu",
        bias=False,
        loss=dict(type="MSELoss"),
    ),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3))
param_scheduler = [dict(type="CosineAnnealingLR")]
