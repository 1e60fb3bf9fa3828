"""Schedules: re-prove each fix and watch each target on a moving image."""
