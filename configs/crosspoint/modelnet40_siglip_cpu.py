# The CLIP-style form at a small size, with SigLIP as its frozen image model.
_base_ = "modelnet40_dinov2_cpu.py"

model = dict(
    pictures=dict(size=96, views=[(35, 25), (125, 25)]),
    teacher=dict(_delete_=True, type="TransformersModel", name="google/siglip-base-patch16-224"),
)
