# Generated rooms, in minutes and with no download.
_base_ = ["../_base_/datasets/rooms.py", "_small.py"]

train_cfg = dict(max_epochs=2)
