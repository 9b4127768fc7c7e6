"""Checks of a fit that cost too much, or need too much said, to be made with it."""
