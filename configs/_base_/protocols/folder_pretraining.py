# Pre-training on all of a folder that is not held out, with probes if some of it has labels.
_base_ = ["../datasets/folder.py", "probes.py"]

dataset = dict(labelled=False)
train_dataloader = dict(num_workers="${device.workers}", dataset=dict(with_unlabelled=True))
by_device = dict(
    cpu=dict(clouds=110_000, workers=0, width=192, depth=3, heads=4, patches=32, lr=6e-3),
    cuda=dict(clouds=1_000_000, workers=4, width=384, depth=6, heads=6, patches=64, lr=3e-3),
)
budget = dict(clouds="${device.clouds}", least_epochs=3, most_epochs=100)
