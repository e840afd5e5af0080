"""Sampling, neighbours, distances and boxes, on batches of tensors."""
