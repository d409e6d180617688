"""The user's functions as graphs: ``trace``, ``hybridize``, ``register_op`` and ``Graph.replace``."""
