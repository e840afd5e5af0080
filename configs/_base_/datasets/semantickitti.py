data_root = "data/semantickitti"
dataset = dict(type="SemanticKITTI", root="${data_root}")
voxel_size = 0.05
preprocessing = [dict(type="SceneWindow", voxel_size="${voxel_size}", side=4096)]  # a whole sweep
