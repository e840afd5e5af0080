data_root = "data/semantic3d"
dataset = dict(type="Semantic3D", root="${data_root}")
voxel_size = 0.06  # KPConv's
preprocessing = [
    dict(type="SceneWindow", voxel_size="${voxel_size}", side=256, most_points=200_000)
]
