"""The `twinrun` command. A module imports the harness inside its commands, so that `--help` is quick."""
