"""What the rest is written in: the record of a call, its place in the source, and each thread's mode."""
