"""Optimisers, their schedulers and mixed precision."""
