data_root = "data/scannet"
dataset = dict(type="ScanNet", root="${data_root}")
voxel_size = 0.02
preprocessing = [
    dict(type="SceneWindow", voxel_size="${voxel_size}", side=800, most_points=120_000)
]
