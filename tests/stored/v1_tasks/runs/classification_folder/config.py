activation_checkpointing = False
amp = 'off'
auto_scale_lr = dict(base_batch_size=None, rule='linear')
backbone_lr_mult = 0.05
budget = None
by_device = None
cases = dict()
compile = False
custom_hooks = []
custom_imports = None
data_root = '/tmp/pcssl/data/objects'
dataset = dict(
    columns=None,
    root='${data_root}',
    test_share=0.2,
    type='FolderDataset',
    up_axis=None)
default_hooks = dict(
    checkpoint=dict(interval=10, minutes=0, type='ResumeStateHook'),
    collapse=None,
    logger=dict(interval=50, type='LoggerHook'),
    progress=dict(type='ProgressHook'),
    statistics=dict(steps=200, type='BatchStatisticsHook'))
env_cfg = dict(cudnn_benchmark=False)
evaluation = dict(
    best_on_test=False,
    robustness=False,
    select_fraction='${label_fraction}',
    select_on=None,
    test=dict(seed='${randomness.seed}', split='${splits.test}'),
    type='ClassificationProtocol',
    votes=0)
explain = False
find_unused_parameters = False
folds = None
keep_repeats = True
label_fraction = None
log_processor = dict(window_size=50)
model = dict(
    augmentations=[
        dict(type='ShufflePoints'),
        dict(high=1.18, low=0.85, per_axis=True, type='RandomScale'),
        dict(limit=0.03, type='RandomShift'),
    ],
    backbone=dict(
        depth=1,
        drop_path=0.0,
        embed_widths=(
            4,
            8,
            8,
        ),
        mlp_ratio=1,
        num_heads=2,
        num_patches=8,
        patch_size=8,
        type='PointTransformer',
        variant='point_mae',
        width=16),
    head=dict(
        dropout=0.3,
        hidden_widths=(8, ),
        loss=dict(smoothing=0.2, type='CrossEntropyLoss'),
        type='ClassifierHead'),
    type='Classification')
optim_wrapper = dict(
    clip_grad=dict(max_norm=1.0),
    optimizer=dict(lr=0.006, type='MuonAdamW', weight_decay=0.05),
    paramwise_cfg=dict(
        custom_keys=dict(backbone=dict(lr_mult='${backbone_lr_mult}'))),
    type='MixedPrecisionOptimWrapper')
optimizers = dict()
output_stage = None
param_scheduler = [
    dict(
        by_epoch=True,
        convert_to_iter_based=True,
        end=2,
        start_factor=0.1,
        type='LinearLR'),
    dict(by_epoch=False, type='CosineAnnealingLR'),
]
preprocessing = [
    dict(orientation='fixed', type='AlignAxes'),
    dict(tolerance=0.0, type='NormalizeToUnitBall'),
    dict(count=64, type='SamplePoints'),
]
pretrained = None
randomness = dict(deterministic=False, seed=0)
scans = None
scenes = None
seeds = None
splits = dict(test='test', train='train')
stages = dict(
    main=dict(),
    scratch=dict(
        backbone_lr_mult=1.0, optim_wrapper=dict(optimizer=dict(lr=0.006))))
sync_batch_norm = False
train_cfg = dict(
    max_epochs=25,
    max_skipped_steps=20,
    micro_batch_size=None,
    type='TrainLoop')
train_dataloader = dict(
    balance=True,
    batch_size=4,
    dataset=dict(
        fraction='${label_fraction}',
        seed='${randomness.seed}',
        split='${splits.train}'),
    num_workers=0)
visualizer = None
work_dir = None
