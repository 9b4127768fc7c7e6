"""The likelihood of a model with hidden states: emissions, switching and their exact derivatives."""
