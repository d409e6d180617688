"""MXNet's face: ``nd``, ``sym``, executors and control flow."""
