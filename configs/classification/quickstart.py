# Fine-tuning on a tenth of the generated shapes' labels, in minutes and with no download.
_base_ = ["../_base_/datasets/procedural.py", "_small.py"]

label_fraction = 0.1
train_cfg = dict(max_epochs=30)
