"""Rewrites a graph in float16 or bfloat16: what each node can do, which ones do, and the copy with its casts."""
