"""Arrays, symbols and the ways to turn Python code into a graph. ``docs/architecture.md`` lists its packages."""
