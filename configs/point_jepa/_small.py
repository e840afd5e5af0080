_base_ = "../_base_/small_pretraining.py"

model = dict(
    type="PointJEPA",
    head=dict(
        type="TokenPredictor",
        width=96,
        depth=1,
        num_heads=4,
        mlp_ratio=2,
        drop_path=0.0,
        dropout=0.0,
        attention_dropout=0.0,
    ),
    momentum=(0.99, 0.999),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
