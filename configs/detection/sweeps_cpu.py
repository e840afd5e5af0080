# SECOND's neck and head on the small sparse U-Net, in generated LiDAR sweeps.
_base_ = ["../_base_/datasets/sweeps.py", "_small_second.py"]

model = dict(head=dict(slices=6, nms_overlap="bev", nms_iou=0.01))
train_cfg = dict(max_epochs=5)
