"""The results pages: a module for each kind, rendered on the server."""
