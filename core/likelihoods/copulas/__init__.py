"""Two responses in one likelihood: the copulas, a row's part of one, and the chain rule from the margins."""
