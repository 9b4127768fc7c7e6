"""INGARCH count series."""
