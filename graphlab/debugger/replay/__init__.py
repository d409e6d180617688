"""Replays one run of a plan, so that any of the user's values can be read at any iteration."""
