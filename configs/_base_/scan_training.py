# What pre-training and segmentation on your own scans share.
_base_ = "datasets/scene_folder.py"

auto = dict(channels=None)  # by default the intensity, returns and colour that all scans have
preprocessing = [
    dict(type="GroundWindow", voxel_size="${voxel_size}", side=128, most_points="${device.points}")
]
budget = dict(clouds="${device.windows}", least_epochs=1, most_epochs=100)
