# The CLIP-style form at full size, with a frozen image tower. It has not been trained in full.
_base_ = "_shapenet.py"

model = dict(
    type="CrossPointCLIP",
    teacher=dict(type="CLIPImageTower", name="openai/clip-vit-base-patch32"),
    head=dict(loss=dict(type="SymmetricInfoNCELoss", temperature=0.07)),
)
