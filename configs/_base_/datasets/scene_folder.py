# Your own scans. None stands for what --pretrained was trained with, or else the default.
data_root = None
dataset = dict(
    type="SceneFolder",
    root="${data_root}",
    up_axis=None,
    columns=None,
    label_field=None,
    test_share=0.2,
)
voxel_size = None  # follows from `auto` and the scans
auto = dict(voxels_high="${device.voxels_high}")
preprocessing = [dict(type="SceneWindow", voxel_size="${voxel_size}", side="${device.side}")]
explain = True
