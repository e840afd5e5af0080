"""The hooks that configs name."""
