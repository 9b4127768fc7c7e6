"""The adaptive input-output forecaster."""
