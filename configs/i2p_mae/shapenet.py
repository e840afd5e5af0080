# The paper's recipe at full size. It has not been trained in full.
_base_ = "../point_m2ae/shapenet.py"

model = dict(
    type="I2PMAE",
    backbone=dict(as_published=True),
    head=dict(points=8),
    pictures=dict(type="Pictures", size=224, views=[], x_rays=[(0, 0), (90, 0), (0, 90)]),
    teacher=dict(type="TransformersModel", name="openai/clip-vit-base-patch16"),
)
train_dataloader = dict(batch_size=64)
