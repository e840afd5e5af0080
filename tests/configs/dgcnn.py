# A DGCNN classifier in seconds.
_base_ = "finetune.py"

model = dict(backbone=dict(_delete_=True, type="DGCNN", k=4, widths=((8,), (8,)), embed_width=16))
