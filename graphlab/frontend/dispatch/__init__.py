"""The state of arrays and symbols, and the one function that applies an operator to them."""
