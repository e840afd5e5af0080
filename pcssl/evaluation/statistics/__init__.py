"""Scores beside their controls, over seeds, folds and corruptions."""
