"""Follow-up jobs on finished fits. Each is an `AnalysisSpec`, listed in `kinds.py`."""
