"""``compare``: which node differs from another graph, engine or dump."""
