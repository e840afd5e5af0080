# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/datasets/shapenet55.py", "../_base_/protocols/probes.py"]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=2048)]
amp = "off"
model = dict(
    backbone=dict(
        type="PointNet",
        widths=(64, 128, 128, 256, 128),
        t_nets=False,
        last_activation=True,
        init="lecun_uniform",
    ),
    head=dict(type="PointDecoder", points=2048, init="xavier_uniform"),
)
train_dataloader = dict(batch_size=50, num_workers=4)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=5e-4))
evaluation = dict(type="GenerationProtocol")
stages = dict(
    autoencoder=dict(
        # The authors' settings for several classes. For one, they take 500 epochs and no rotation.
        model=dict(type="PointAutoencoder", augmentations=[dict(type="RandomRotate")]),
        train_cfg=dict(max_epochs=1000),
        evaluation=None,
    ),
    gan=dict(
        model=dict(
            type="LatentGAN",
            autoencoder="${stages.autoencoder}",
            augmentations=[],
            noise_std=0.2,
            init="xavier_uniform",
        ),
        train_cfg=dict(max_epochs=500),
        optim_wrapper=dict(
            optimizer=dict(_delete_=True, type="Adam", lr=1e-4, betas=(0.5, 0.999)), clip_grad=None
        ),
        default_hooks=dict(collapse=None),
    ),
)
