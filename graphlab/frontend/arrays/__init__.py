"""What arrays can do, whether they follow MXNet or NumPy."""
