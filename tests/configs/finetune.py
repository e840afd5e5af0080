# Fine-tuning in seconds, of any backbone.
_base_ = "{{$PCSSL_CONFIGS:}}/classification/quickstart.py"

dataset = dict(train_size=24, test_size=12, num_points=48)
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=40)]
label_fraction = None
train_dataloader = dict(batch_size=8)
train_cfg = dict(max_epochs=2)
default_hooks = dict(checkpoint=dict(interval=1))
model = dict(head=dict(hidden_widths=(16, 16)))
