"""Scores of predictions and of features."""
