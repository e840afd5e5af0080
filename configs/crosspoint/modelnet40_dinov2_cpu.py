# The CLIP-style form at a small size, with DINOv2 as its frozen image model.
_base_ = [
    "../_base_/datasets/modelnet40.py",
    "../_base_/models/transformer_small.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/probes.py",
]

model = dict(
    type="CrossPointCLIP",
    augmentations=[
        dict(type="ShufflePoints"),
        dict(type="RandomScale", low=0.93, high=1.07, per_axis=True),
        dict(type="RandomShift", limit=0.025),
    ],
    pictures=dict(
        type="Pictures", size=84, views=[(35, 25), (125, 25), (0, 0), (90, 0), (0, 90)], relief=0.0
    ),
    teacher=dict(type="TransformersModel", name="facebook/dinov2-small", blocks=7, pool="mean"),
    center=True,
    head=dict(type="MLPProjector", loss=dict(type="SymmetricInfoNCELoss", temperature=0.07)),
)
train_cfg = dict(max_epochs=4)
