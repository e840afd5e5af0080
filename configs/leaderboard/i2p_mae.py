# I2P-MAE with DINOv2 on ModelNet40, within the leaderboard's budget.
_base_ = ["../_base_/datasets/modelnet40.py", "../i2p_mae/_small.py"]

model = dict(
    pictures=dict(size=84),
    teacher=dict(type="TransformersModel", name="facebook/dinov2-small", blocks=7),
)
train_cfg = dict(max_epochs=8)
