"""Keeps the calls that code makes: as it runs, in a recording, or on types alone, in a trace."""
