"""The suite that compares log-probabilities of the same texts."""
