"""Likelihoods of times to events: partial, piecewise exponential and censored."""
