"""Plans whose sizes are run-time arguments, for inputs such as a decoder's cache, which has a new length each time."""
