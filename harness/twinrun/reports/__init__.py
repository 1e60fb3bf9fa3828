"""A run in words: for a terminal, and as a pull-request comment."""
