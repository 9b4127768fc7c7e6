"""The response's side of a regression: how each sort of response is read, scored and predicted."""
