"""Censored responses: how they are read and scored, and their parametric models."""
