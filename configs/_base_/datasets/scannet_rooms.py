# Whichever of ScanNet's scans are at hand, at a size for the CPU. Rooms 6 and 7 are scored.
data_root = "data/scannet"
dataset = dict(type="ScanNet", root="${data_root}", test_rooms=(6, 7))
voxel_size = 0.08
preprocessing = [dict(type="SceneWindow", voxel_size="${voxel_size}", side=64)]
