# Fine-tuning on 5% of ModelNet40's labels, at three seeds.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

label_fraction = 0.05
seeds = [0, 1, 2]
train_cfg = dict(max_epochs=25)
