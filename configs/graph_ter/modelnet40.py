# The paper's recipe at full size. It has not been trained in full.
_base_ = ["../_base_/datasets/modelnet40.py", "../_base_/protocols/probes.py"]

amp = "off"
model = dict(
    type="GraphTER",
    backbone=dict(type="DGCNN", widths=((64,), (64,), (128,), (256,), (512,))),
    kind="translation",
    share=0.25,
    head=dict(type="TransformationDecoder"),
)
train_dataloader = dict(batch_size=32, num_workers=4)
train_cfg = dict(max_epochs=512, micro_batch_size=8)  # the authors' batch on each of four GPUs
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=1e-4))
param_scheduler = [dict(type="CosineAnnealingLR", eta_min=1e-3)]
