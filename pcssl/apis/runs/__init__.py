"""Training, testing and comparing runs."""
