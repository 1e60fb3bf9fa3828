"""Arms that are servers somebody else started."""
