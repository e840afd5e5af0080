# Joint-MAE on ModelNet40, within the leaderboard's budget.
_base_ = ["../_base_/datasets/modelnet40.py", "../joint_mae/_small.py"]

train_cfg = dict(max_epochs=16)
