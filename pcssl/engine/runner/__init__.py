"""MMEngine's runner, the training loop and one step."""
