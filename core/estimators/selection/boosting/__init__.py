"""Component-wise boosting."""
