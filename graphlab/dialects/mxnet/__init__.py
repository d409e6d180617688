"""MXNet 1.9's operators, each a composition of core operators."""

from graphlab.ops.registry import load_gradually

MODULES = (
    "arithmetic", "shaping", "linear", "activations", "control", "reductions", "indexing", "convolution",
    "normalization", "losses", "creation", "recurrent", "sampling", "optimizers", "images", "detection", "regions",
    "displacement", "quantized", "fused", "numpy_mode.creation", "numpy_mode.elementwise", "numpy_mode.reductions",
    "numpy_mode.shaping", "numpy_mode.aliases", "open_sizes",
)  # fmt: skip
"""All that define operators, from the most used to the least."""

load_gradually("mxnet", [f"{__name__}.{module}" for module in MODULES])
