# Part segmentation in seconds.
_base_ = "{{$PCSSL_CONFIGS:}}/part_segmentation/quickstart.py"

dataset = dict(train_size=24, test_size=12, num_points=48)
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=40)]
train_dataloader = dict(batch_size=8)
train_cfg = dict(max_epochs=1)
model = dict(head=dict(local_widths=(16,), widths=(16,)))
