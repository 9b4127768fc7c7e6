"""Penalties, and their solutions along a sequence of lambdas."""
