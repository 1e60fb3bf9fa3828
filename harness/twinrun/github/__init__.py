"""Pull requests and commits, from GitHub's API."""
