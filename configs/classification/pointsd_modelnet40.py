# PointSD's fine-tuning on ModelNet40. The control keeps AdamW.
_base_ = "modelnet40.py"

model = dict(backbone=dict(variant="point_bert"))
stages = dict(
    main=dict(
        optim_wrapper=dict(
            optimizer=dict(
                _delete_=True, type="SGD", lr=0.017, momentum=0.9, nesterov=True, weight_decay=1e-4
            ),
            paramwise_cfg=None,  # SGD decays every weight
        )
    )
)
