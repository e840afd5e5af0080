# Fine-tuning on ModelNet10, by Point-MAE's protocol.
_base_ = "modelnet40.py"

dataset = dict(subset=10)
