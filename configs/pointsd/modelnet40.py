# The papers' Transformer, taught by DINOv2 on ModelNet40's train split: minutes on a GPU.
_base_ = ["../_base_/datasets/modelnet40.py", "_best.py", "../_base_/protocols/probes.py"]

model = dict(
    backbone=dict(
        width=384,
        depth=12,
        num_heads=6,
        mlp_ratio=4,
        embed_widths=(128, 256, 512),
        num_patches=64,
        drop_path=0.1,
    ),
    pictures=dict(size=168),
    teacher=dict(blocks=9),
    mask_ratio=0.5,
    head=dict(hidden_width=2048),
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
train_cfg = dict(max_epochs=100)
default_hooks = dict(collapse=dict(interval=20))
