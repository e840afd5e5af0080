data_root = "data/paris_lille_3d"
dataset = dict(type="ParisLille3D", root="${data_root}")
voxel_size = 0.08  # KPConv's
preprocessing = [
    dict(type="SceneWindow", voxel_size="${voxel_size}", side=256, most_points=200_000)
]
