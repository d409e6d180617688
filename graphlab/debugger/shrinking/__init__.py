"""Cuts a graph and its inputs down to the least that still fails a test."""
