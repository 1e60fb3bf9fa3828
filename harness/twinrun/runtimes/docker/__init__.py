"""Arms as containers on Docker hosts."""
