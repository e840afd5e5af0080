# For pre-training on scenes: a linear probe on the frozen features of points.
_base_ = "_splits.py"

train_dataloader = dict(batch_size=2)
evaluation = dict(type="PointProbeProtocol", train=dict(split="${splits.train}"))
default_hooks = dict(collapse=dict(samples=8))
