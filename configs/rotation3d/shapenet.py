# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/datasets/shapenet55.py", "../_base_/protocols/probes.py"]

amp = "off"
model = dict(
    type="Rotation3D",
    backbone=dict(
        type="DGCNN",
        widths=((64,), (64,), (64,), (128,)),
        mean_pool=False,
        activation="relu",
        init="xavier_uniform",
    ),
    directions=18,
    augmentations=[dict(type="RandomJitter", sigma=0.01, limit=0.05)],
    head=dict(type="ClassifierHead", hidden_widths=(512, 256)),
    head_init="xavier_uniform",
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=250)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3))
# The rate falls after every 200,000 clouds. Thirteen falls bring it to about 1e-5, where it stays.
param_scheduler = [dict(type="StepLR", step_size=6250, gamma=0.7, end=14 * 6250, by_epoch=False)]
