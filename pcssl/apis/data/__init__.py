"""The commands that inspect and process data, with no model."""
