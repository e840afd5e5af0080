# What pre-training and segmentation on your own scans share.
_base_ = "datasets/scene_folder.py"

auto = dict(channels=None)  # by default the intensity, returns and colour that all scans have
preprocessing = [
    dict(
        type="GroundWindow",
        voxel_size="${voxel_size}",
        side=128,
        tile_side=192,
        most_points="${device.points}",
        surface=True,
    )
]
budget = dict(clouds="${device.windows}", least_epochs=1, most_epochs=100)
amp = "${device.amp}"
# A recipe takes this out, as the base of its `model`.
scan_model = dict(
    backbone=dict(
        widths=(32, 48, 64, 96, 64, 48, 32, 32), depths=(1, 1, 1, 1, 1, 1, 0, 0), pooling="mean"
    ),
    augmentations=[
        dict(type="RandomFirstReturns"),
        dict(type="RandomLift", voxel_size="${voxel_size}"),
        dict(type="RandomFlip"),
        dict(type="RandomRotate"),
        dict(type="RandomScale", low=0.85, high=1.18, per_axis=True),
        dict(type="RandomTilt", sigma=0.015),
        dict(type="RandomShift", limit=0.02, relative=True),
        dict(type="RandomIntensity"),
        dict(type="RandomColors", brightness=0.2, contrast=0.2, noise=0.02),
    ],
)
