# The classes of generated rooms, in minutes and with no download.
_base_ = ["../_base_/datasets/rooms.py", "_small.py"]

train_cfg = dict(max_epochs=4)
evaluation = dict(train=dict(split="${splits.train}"))
