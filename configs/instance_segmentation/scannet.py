# Pointcept's recipe for PointGroup on ScanNet. It has not been trained in full.
_base_ = "../semantic_segmentation/scannet.py"

model = dict(type="PointGroup", unit=50, radius=1.5, merging=0.0)
evaluation = dict(type="InstanceProtocol")
optim_wrapper = dict(optimizer=dict(lr=0.1))
stages = dict(scratch=dict(optim_wrapper=dict(optimizer=dict(lr=0.1))))
param_scheduler = [dict(type="PolyLR", power=0.9, by_epoch=False)]
