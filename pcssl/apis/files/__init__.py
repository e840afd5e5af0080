"""The inputs and outputs of the commands that take files."""
