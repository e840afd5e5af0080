# Few-shot fine-tuning on seeded episodes of ModelNet40, by Point-MAE's protocol.
_base_ = ["modelnet40.py", "../_base_/protocols/few_shot.py"]

dataset = dict(
    episode=dict(ways="${episode.ways}", shots="${episode.shots}", queries=20, fold="${fold}"),
)
train_dataloader = dict(num_workers=0)
train_cfg = dict(max_epochs=150)
default_hooks = dict(checkpoint=dict(interval=50))
