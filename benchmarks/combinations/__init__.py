"""A seeded sweep over family, term, estimator, prediction type and analysis."""
