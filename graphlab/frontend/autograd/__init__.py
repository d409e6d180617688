"""Goes backward over the tape."""
