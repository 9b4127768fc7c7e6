"""Several fits set side by side, or pooled."""
