_base_ = "_transfer.py"

train_dataloader = dict(batch_size=16)
evaluation = dict(type="PartSegmentationProtocol", train=dict(split="${splits.train}"))
