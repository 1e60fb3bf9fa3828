"""The suite that runs a fix's own script in place of a server."""
