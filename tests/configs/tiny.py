# The quickstart in seconds, with every source of randomness on.
_base_ = "{{$PCSSL_CONFIGS:}}/pointsd/quickstart.py"

dataset = dict(train_size=24, test_size=12, num_points=96)
preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=64)]
train_dataloader = dict(batch_size=8)
model = dict(
    backbone=dict(
        width=16,
        depth=2,
        num_heads=2,
        embed_widths=(8, 16, 16),
        num_patches=8,
        patch_size=8,
        drop_path=0.2,
    ),
    pictures=dict(size=16, views=[(35, 25), (0, 90)]),
    mirror=True,
    mixing=dict(type="Mixing"),
    teacher=dict(widths=(8, 16), token_width=16),
)
stages = dict(
    stage1=dict(train_cfg=dict(max_epochs=3)),
    stage2=dict(
        train_cfg=dict(max_epochs=3), model=dict(fixed_targets=False, head=dict(hidden_width=16))
    ),
)
