# ACT with DINOv2 on ModelNet40, within the leaderboard's budget.
_base_ = ["../_base_/datasets/modelnet40.py", "../act/_small.py"]

stages = dict(
    dvae=dict(
        model=dict(
            backbone=dict(num_patches=32, patch_size=32),
            head=dict(
                teacher=dict(type="TransformersModel", name="facebook/dinov2-small", blocks=1)
            ),
        ),
        train_cfg=dict(max_epochs=4),
    ),
    masked=dict(train_cfg=dict(max_epochs=8)),
)
