"""What runs around the harness: settings, the store and the command line."""
