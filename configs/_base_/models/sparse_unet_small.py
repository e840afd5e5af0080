# A sparse U-Net that a CPU trains in minutes.
model = dict(
    backbone=dict(
        type="SparseUNet",
        variant="sr_unet",
        voxel_size="${voxel_size}",
        stem_width=16,
        widths=(32, 48, 64, 48, 32, 32),
        depths=(1, 1, 1, 1, 1, 0),
        norm_momentum=0.1,
    )
)
