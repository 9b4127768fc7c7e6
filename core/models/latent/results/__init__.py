"""What a fitted `hmm` or `mixture` reports, predicts and draws."""
