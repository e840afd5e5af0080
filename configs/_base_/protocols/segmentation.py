_base_ = "_transfer.py"

point_fraction = None  # keep this share of each scene's labels; every seed draws its own
train_dataloader = dict(batch_size=2, dataset=dict(point_fraction="${point_fraction}"))
evaluation = dict(type="SegmentationProtocol")
