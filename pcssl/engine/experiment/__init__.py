"""Carrying out a plan: its folder, records, checks, training and results."""
