# Point-JEPA on ModelNet40, within the leaderboard's budget.
_base_ = ["../_base_/datasets/modelnet40.py", "../point_jepa/_small.py"]

train_cfg = dict(max_epochs=20)
