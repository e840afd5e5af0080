# This ShapeNet has no test split. Score the result with: pcssl test crosspoint/modelnet40_cpu …
_base_ = "../_base_/datasets/crosspoint_shapenet.py"

model = dict(
    backbone=dict(type="DGCNN", k=15),
    augmentations=[
        dict(type="RandomScale", low=0.5, high=2.0),
        dict(type="RandomRotate"),
        dict(type="RandomShift", limit=0.5, relative=True),
        dict(type="RandomJitter", sigma=0.01, limit=0.05),
        dict(type="RandomPointDropout", max_rate=0.875),
    ],
    pictures=dict(type="ShapeNetRenders", root="${data_root}", size=224, count=24),
    head=dict(type="MLPProjector", hidden_width=1024, activation="relu"),
)
train_dataloader = dict(batch_size=20, num_workers=2, dataset=dict(split="train"))
train_cfg = dict(max_epochs=100)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3, weight_decay=1e-6))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
