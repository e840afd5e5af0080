# Every config starts from these values. "${key}" stands for a top-level value, after overrides.
work_dir = None
dataset = None
pretrained = None
amp = "auto"
randomness = dict(seed=0, deterministic=False)
seeds = None  # several seeds repeat the run, in place of randomness.seed

stages = dict()
output_stage = None  # by default the last, but never the control
cases = dict()  # overlays that each repeat the run, and are scored under their own name
folds = None  # repeat the run this often, with "${fold}" counting from 0
keep_repeats = True  # if false, only the first case, seed and fold keeps its weights
evaluation = None

by_device = None  # dict(cpu=dict(x=…), cuda=dict(x=…)), for "${device.x}"
budget = None  # sets train_cfg.max_epochs by the amount of data, if that is None
auto = None  # options by which the dataset chooses its own preprocessing or voxel size
explain = False  # say how long training will take, and whether pre-training helped

train_cfg = dict(type="TrainLoop", micro_batch_size=None, max_skipped_steps=20)
optim_wrapper = dict(type="MixedPrecisionOptimWrapper")
optimizers = dict()  # overlays on optim_wrapper, for a task that declares several
param_scheduler = None
auto_scale_lr = dict(base_batch_size=None, rule="linear")  # or "sqrt"
sync_batch_norm = False
activation_checkpointing = False  # True, or the names of modules
compile = False  # True, or the arguments of torch.compile
cuda_graphs = False  # True: on a GPU, replay the networks' passes where their shapes repeat
find_unused_parameters = False
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="ResumeStateHook", interval=1, minutes=10),
    progress=dict(type="ProgressHook"),
    collapse=dict(type="CollapseHook", samples=256),
)
custom_hooks = []
custom_imports = None
log_level = "INFO"  # of the console and the log files
log_processor = dict(window_size=50)
visualizer = dict(type="Visualizer", vis_backends=[dict(type="TensorboardVisBackend")])
env_cfg = dict(cudnn_benchmark=False)
