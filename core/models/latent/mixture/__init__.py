"""Finite mixtures of regressions and of compositions."""
