"""A config as a plain tree: loading it, overriding it, and who set what."""
