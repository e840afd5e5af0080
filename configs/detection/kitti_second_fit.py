# A check of the pipeline, and no result: a few real frames are learned by heart, and then scored.
_base_ = ["../_base_/datasets/kitti.py", "_small_second.py"]

dataset = dict(test_frames=(), limit=3)
splits = dict(test="train")
voxel_size = 0.1
model = dict(
    augmentations=[],
    backbone=dict(
        _delete_=True,
        type="SparseEncoder",
        voxel_size="${voxel_size}",
        tall=2.0,
        channels=dict(intensity=1),
        widths=(16, 32, 32),
        depths=(1, 2, 2),
        norm_momentum=0.1,
    ),
)
train_dataloader = dict(batch_size=3)
train_cfg = dict(max_epochs=120)
default_hooks = dict(checkpoint=dict(interval=100))
