# PointSD's few-shot fine-tuning, on the published episodes. The control keeps AdamW.
_base_ = "modelnet40_fewshot_published.py"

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
                _delete_=True, type="SGD", lr=0.05, momentum=0.9, nesterov=True, weight_decay=1e-4
            ),
            paramwise_cfg=None,  # SGD decays every weight
        )
    )
)
