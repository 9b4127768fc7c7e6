"""The search among a latent likelihood's many maxima."""
