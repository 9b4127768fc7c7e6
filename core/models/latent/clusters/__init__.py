"""Clusters of several numeric columns."""
