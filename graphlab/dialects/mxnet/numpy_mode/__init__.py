"""The operators of ``mx.np`` and ``mx.npx``, which Gluon exports in NumPy mode.

They mean what NumPy's functions do, apart from their element types. Each is saved under its name in MXNet 1.9.
"""

OWN_VERSIONS = {"_linalg_det": "_npi_det"} | {
    f"_{name}_scalar": f"_npi_{name}_scalar" for name in ("hypot", "maximum", "minimum")
}
"""What these names mean in a file that was saved in NumPy mode, where their results have other shapes or types."""
