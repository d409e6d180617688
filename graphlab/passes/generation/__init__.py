"""Wraps one step of a decoder in a loop whose iterations are tokens."""
