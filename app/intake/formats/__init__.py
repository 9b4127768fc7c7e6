"""A file of each format, as named columns."""
