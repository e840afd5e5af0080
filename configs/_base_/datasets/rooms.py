dataset = dict(type="ProceduralRooms", train_size=400, test_size=60)
voxel_size = 0.08
preprocessing = [dict(type="SceneWindow", voxel_size="${voxel_size}", side=96)]
