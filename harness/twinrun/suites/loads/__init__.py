"""The suite that asks only whether a server answers."""
