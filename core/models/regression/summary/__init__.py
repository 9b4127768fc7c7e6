"""From a maximised likelihood to a result: covariances, statistics, tables and warnings."""
