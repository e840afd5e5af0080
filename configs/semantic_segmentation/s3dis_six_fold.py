# Each area is held out in turn, and the counts are pooled. Not trained in full.
_base_ = "s3dis.py"

folds = 6
dataset = dict(fold="${fold}")
evaluation = dict(pool_folds=True)
