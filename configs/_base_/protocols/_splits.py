# A dataset's base sets `dataset`; its uses differ only in their split.
# To choose settings without touching the test split: --cfg-options splits.train=fit splits.test=val
splits = dict(train="train", test="test")

train_dataloader = dict(batch_size=64, num_workers=0, dataset=dict(split="${splits.train}"))
evaluation = dict(test=dict(split="${splits.test}"))
