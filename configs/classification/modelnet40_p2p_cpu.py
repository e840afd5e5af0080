# A small P2P on ModelNet40. It downloads ResNet-18, and trains only its normalisation.
_base_ = ["../_base_/datasets/modelnet40.py", "_small.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="P2P",
        size=64,
        point_widths=(8, 16),
        k=4,
        azimuths=(20, 35, 50),
        training_azimuths=(15, 55),
        training_elevations=(20, 35),
    )
)
train_cfg = dict(max_epochs=10)
