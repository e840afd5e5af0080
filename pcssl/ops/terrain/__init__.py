"""The ground of a scan, and hand-made features of its points. These take float64 arrays."""
