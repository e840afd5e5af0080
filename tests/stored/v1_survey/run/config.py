activation_checkpointing = False
amp = 'off'
auto_scale_lr = dict(base_batch_size=None, rule='linear')
budget = None
by_device = None
cases = dict()
compile = False
custom_hooks = []
custom_imports = None
data_root = '/tmp/pcssl/survey/data'
dataset = dict(
    columns=None,
    label_field=None,
    root='${data_root}',
    test_share=0.2,
    type='SceneFolder',
    up_axis=None)
default_hooks = dict(
    checkpoint=dict(interval=1, minutes=0, type='ResumeStateHook'),
    collapse=None,
    logger=dict(interval=50, type='LoggerHook'),
    progress=dict(type='ProgressHook'),
    statistics=dict(steps=200, type='BatchStatisticsHook'))
env_cfg = dict(cudnn_benchmark=False)
evaluation = dict(
    best_on_test=False,
    select_fraction='${label_fraction}',
    select_on=None,
    test=dict(seed='${randomness.seed}', split='${splits.test}'),
    type='SegmentationProtocol')
explain = False
find_unused_parameters = False
folds = None
keep_repeats = True
label_fraction = None
log_processor = dict(window_size=50)
model = dict(
    augmentations=[
        dict(type='RandomFlip'),
        dict(type='RandomRotate'),
        dict(high=1.18, low=0.85, per_axis=True, type='RandomScale'),
        dict(limit=0.02, relative=True, type='RandomShift'),
    ],
    backbone=dict(
        depths=(
            1,
            1,
            1,
            0,
        ),
        norm_momentum=0.1,
        stem_width=4,
        type='SparseUNet',
        variant='sr_unet',
        voxel_size='${voxel_size}',
        widths=(
            6,
            6,
            6,
            6,
        )),
    head=dict(loss=dict(type='SegmentationLoss'), type='PointHead'),
    type='SemanticSegmentation')
optim_wrapper = dict(
    clip_grad=dict(max_norm=1.0),
    optimizer=dict(lr=0.01, type='MuonAdamW', weight_decay=0.05),
    type='MixedPrecisionOptimWrapper')
optimizers = dict()
output_stage = None
param_scheduler = [
    dict(by_epoch=False, end=50, start_factor=0.02, type='LinearLR'),
    dict(by_epoch=False, type='CosineAnnealingLR'),
]
point_fraction = None
preprocessing = [
    dict(side=64, type='SceneWindow', voxel_size='${voxel_size}'),
]
pretrained = None
randomness = dict(deterministic=False, seed=0)
scans = None
scenes = None
seeds = None
splits = dict(test='test', train='train')
stages = dict(
    main=dict(), scratch=dict(optim_wrapper=dict(optimizer=dict(lr=0.01))))
sync_batch_norm = False
train_cfg = dict(
    max_epochs=12,
    max_skipped_steps=20,
    micro_batch_size=None,
    type='TrainLoop')
train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        fraction='${label_fraction}',
        point_fraction='${point_fraction}',
        seed='${randomness.seed}',
        split='${splits.train}'),
    num_workers=0)
visualizer = None
voxel_size = 1.3
work_dir = None
