"""Reads the user's Python: its code and its objects."""
