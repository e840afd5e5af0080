# The paper's ablation, stage II alone with an image model as the teacher. Not trained in full.
_base_ = "shapenet_sd15.py"

model = dict(
    type="FeatureAlignment",
    pictures=dict(size=224),
    # The paper also tries CLIP's ViT-B and MAE's ViT-L/16.
    teacher=dict(_delete_=True, type="TransformersModel", name="facebook/dino-vitb8"),
    head=dict(type="AlignmentProjector", loss=dict(type="MSELoss")),
    mixing=None,  # it would hold every picture in memory, at this size 6 GB
)
train_cfg = dict(max_steps=120_000)
stages = dict(_delete_=True)
