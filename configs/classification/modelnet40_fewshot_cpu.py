# Few-shot fine-tuning on seeded episodes of ModelNet40, in a few epochs each.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py", "../_base_/protocols/few_shot.py"]

dataset = dict(
    episode=dict(ways="${episode.ways}", shots="${episode.shots}", queries=20, fold="${fold}"),
)
train_dataloader = dict(batch_size=25)
train_cfg = dict(max_epochs=10)
optim_wrapper = dict(optimizer=dict(lr=6e-3))
backbone_lr_mult = 0.2
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=6e-3))))
