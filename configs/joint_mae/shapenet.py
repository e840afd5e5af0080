# The paper's size, on Point-MAE's schedule. It has not been trained in full.
_base_ = "../point_mae/shapenet.py"

model = dict(type="JointMAE", mask_ratio=0.75, head=dict(_delete_=True, type="JointDecoder"))
