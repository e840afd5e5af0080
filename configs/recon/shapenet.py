# The paper's recipe at full size. It has not been trained in full.
_base_ = [
    "../_base_/full_size_pretraining.py",
    "../_base_/schedules/point_mae.py",
]

model = dict(
    type="ReCon",
    backbone=dict(type="ReConTransformer", init_std=0.02),
    augmentations=[dict(type="RandomRotate")],
    head=dict(type="PatchDecoder", depth=4, num_heads=6, loss=dict(type="ChamferLoss")),
    pictures=dict(type="Pictures", size=224),
    teacher=dict(type="TimmModel", name="vit_base_patch16_224.augreg_in21k"),
    text_teacher=dict(type="TextModel", name="openai/clip-vit-base-patch32"),
    names="${data_root}/shapenet_synset_dict.json",
    projection_mean=0.02,
    projection_std=0.01,
)
train_dataloader = dict(batch_size=128, num_workers=4)
optim_wrapper = dict(clip_grad=None)
