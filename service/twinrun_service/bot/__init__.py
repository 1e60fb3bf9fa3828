"""The bot: runs that are asked for on a pull request, and their verdicts there."""
