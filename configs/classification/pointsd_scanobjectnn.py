# PointSD's fine-tuning on all three variants of ScanObjectNN. The control keeps AdamW.
_base_ = "scanobjectnn.py"

model = dict(
    backbone=dict(variant="point_bert"),
    augmentations=[
        dict(type="ShufflePoints"),
        dict(type="RandomScale", low=0.9, high=1.1, per_axis=True),
        dict(type="RandomRotate"),
    ],
)
stages = dict(
    main=dict(
        optim_wrapper=dict(
            optimizer=dict(
                _delete_=True,
                type="SGD",
                lr="${sgd_lr}",
                momentum=0.9,
                nesterov=True,
                weight_decay=1e-4,
            ),
            paramwise_cfg=None,  # SGD decays every weight
        )
    )
)
cases = dict(
    obj_bg=dict(dataset=dict(variant="OBJ-BG"), sgd_lr=0.006),
    obj_only=dict(dataset=dict(variant="OBJ-ONLY"), sgd_lr=0.007),
    pb_t50_rs=dict(dataset=dict(variant="PB-T50-RS"), sgd_lr=0.011),
)
