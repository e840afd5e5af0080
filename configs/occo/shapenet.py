# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/datasets/shapenet55.py",
    "../_base_/schedules/adam_steps.py",
    "../_base_/protocols/probes.py",
]

preprocessing = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=8192)]
amp = "off"
model = dict(
    type="OcCo",
    backbone=dict(type="DGCNN", mean_pool=False),
    points=1024,
    head=dict(type="CoarseToFineDecoder", coarse=1024, grid=4, half_width=0.5),
)
train_dataloader = dict(batch_size=16, num_workers=4)
train_cfg = dict(max_epochs=50, micro_batch_size=8)  # the authors' batch on each of two GPUs
optim_wrapper = dict(optimizer=dict(lr=1e-4))
