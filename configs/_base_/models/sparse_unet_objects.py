# The small sparse U-Net, for objects in the unit ball.
_base_ = "sparse_unet_small.py"

model = dict(backbone=dict(voxel_size=0.1, geometry=("offset", "xyz", "one")))
