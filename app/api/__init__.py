"""The HTTP API. `routes` has the resources; the rest is what they share, and what a request passes on its way."""
