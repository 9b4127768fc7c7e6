"""Refits to resampled rows and to folds."""
