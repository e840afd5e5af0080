# Semantic segmentation in seconds.
_base_ = "{{$PCSSL_CONFIGS:}}/semantic_segmentation/quickstart.py"

dataset = dict(train_size=8, test_size=3, num_points=900)
voxel_size = 0.25
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=2)
model = dict(backbone=dict(stem_width=4, widths=(8, 8, 8, 8), depths=(1, 1, 1, 0)))
