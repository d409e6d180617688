"""Records what PyTorch runs. Only ``watch`` may be imported before the user has imported PyTorch."""
