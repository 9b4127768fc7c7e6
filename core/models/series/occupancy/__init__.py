"""Entries, exits and stays from occupancy alone."""
