"""A fix: reading its folder, and making one from a patch or from another runner's files."""
