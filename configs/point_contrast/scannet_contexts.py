# Contrastive Scene Contexts, with its script's four regions. It has not been trained in full.
_base_ = "scannet.py"

model = dict(pairs=4096, head=dict(loss=dict(type="SceneContextLoss")))
train_cfg = dict(max_epochs=2700)  # 100,000 steps
param_scheduler = [dict(type="StepLR", step_size=1000, gamma=0.99, by_epoch=False)]
