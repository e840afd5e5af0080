# What the methods that pre-train on your own scans share, besides scan_training.py.
_base_ = "scan_training.py"

dataset = dict(labelled=False)
by_device = dict(
    cpu=dict(windows=2000, points=15_000, batch=2, workers=0, voxels_high=60, amp="off"),
    cuda=dict(windows=50_000, points=30_000, batch=4, workers=4, voxels_high=60, amp="auto"),
)
