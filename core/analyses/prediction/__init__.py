"""New responses: predicted with intervals, or simulated."""
