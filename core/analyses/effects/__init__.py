"""What a regression's terms do: their tests, marginal means, average effects and subgroups."""
