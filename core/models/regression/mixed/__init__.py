"""What random effects and correlated errors add to a regression."""
