# Pointcept's SpUNet, of 39 million weights.
model = dict(backbone=dict(type="SparseUNet", variant="spunet", voxel_size="${voxel_size}"))
