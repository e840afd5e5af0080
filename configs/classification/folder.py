# A classifier for your own files, from class subfolders or a CSV of file and label.
_base_ = ["../_base_/datasets/folder.py", "_small.py"]

auto = dict(measure=True)
model = dict(type="ForestClassification")
train_dataloader = dict(batch_size=20, balance=True)
budget = dict(clouds=1600, least_epochs=10, most_epochs=60, most_clouds=24_000)
train_cfg = dict(max_epochs=None)
optim_wrapper = dict(optimizer=dict(lr=6e-3))
backbone_lr_mult = 0.05
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=6e-3))))
