"""The commands that use a checkpoint."""
