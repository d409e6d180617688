"""The operators of ``mx.np`` and ``mx.npx``, which Gluon exports in NumPy mode.

They mean what NumPy's functions do, apart from their element types. Each is saved under its name in MXNet 1.9.
"""

from graphlab.dialects.mxnet.numpy_mode import aliases, creation, elementwise, reductions, shaping

__all__ = ["aliases", "creation", "elementwise", "reductions", "shaping"]
