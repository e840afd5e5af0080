dataset = dict(type="ProceduralShapes", train_size=2400, test_size=1200, num_points=512)
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=512)]
