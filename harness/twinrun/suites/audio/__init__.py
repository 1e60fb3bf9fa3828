"""The suites `speech` and `transcription`."""
