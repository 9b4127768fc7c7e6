"""Change points and epidemic periods."""
