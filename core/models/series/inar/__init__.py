"""Integer autoregressions in a random environment."""
