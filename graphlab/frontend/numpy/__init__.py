"""NumPy's face: ``np.*`` on any array or symbol, and the arrays of ``gl.asarray``."""
