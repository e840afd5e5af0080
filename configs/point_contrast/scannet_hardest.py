# scannet.py with the hardest-contrastive loss. It has not been trained in full.
_base_ = "scannet.py"

model = dict(head=dict(loss=dict(_delete_=True, type="HardestContrastiveLoss")))
optim_wrapper = dict(optimizer=dict(lr=0.1))
