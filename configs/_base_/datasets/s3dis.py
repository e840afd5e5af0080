data_root = "data/s3dis"
dataset = dict(type="S3DIS", root="${data_root}", test_area=5)
voxel_size = 0.05
preprocessing = [
    dict(type="SceneWindow", voxel_size="${voxel_size}", side=240, most_points=320_000)
]
