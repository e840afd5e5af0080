# The parts of generated shapes, in minutes and with no download.
_base_ = [
    "../_base_/datasets/procedural.py",
    "../_base_/schedules/muon_cosine.py",
    "../_base_/protocols/part_segmentation.py",
]

# Nearly upright, as on ShapeNetPart, so that height is a baseline worth beating.
dataset = dict(max_tilt=10, max_noise=0.01, test_size=600)
model = dict(
    type="PartSegmentation",
    backbone=dict(type="PointNeXt", width=16, depth=3, radius=0.2, radius_scaling=1.7, k=16),
    augmentations=[dict(type="ShufflePoints"), dict(type="RandomRotate")],
    head=dict(
        type="PartMLPHead",
        local_widths=(),
        widths=(128, 64),
        dropout=0.0,
        loss=dict(type="CrossEntropyLoss"),
    ),
)
train_cfg = dict(max_epochs=6)
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=6e-3))))
