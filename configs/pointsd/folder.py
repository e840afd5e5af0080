# Pre-training on your own files, taught by DINOv2, which is downloaded.
_base_ = ["_dinov2.py", "../_base_/protocols/folder_pretraining.py"]

model = dict(
    backbone=dict(
        width="${device.width}",
        depth="${device.depth}",
        num_heads="${device.heads}",
        num_patches="${device.patches}",
    ),
    # A few thousand clouds are seen many times each, and need more variety than ModelNet40's.
    augmentations=[
        dict(type="RandomScale", low=0.8, high=1.25, per_axis=True),
        dict(type="RandomShift", limit=0.05),
    ],
    fixed_targets=True,
    smoothing=dict(type="NeighborSmoothing", neighbors=10, weight=1.5),
)
optim_wrapper = dict(optimizer=dict(lr="${device.lr}"))
train_cfg = dict(max_epochs=None)
