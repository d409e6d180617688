"""ONNX's operators, of every opset, each as a composition of core operators.

A node keeps its ONNX attributes under their own names, as numbers, strings, tuples and NumPy arrays. Beside them:

- ``attrs["opset"]`` is the version of its domain that the node was written for. Without it, that is the newest.
  An attribute that is itself called ``opset`` is ``own_opset``; ``definition.file_attributes`` undoes both.
- Its operator's ``dialect`` is ``"onnx"`` for the standard's domain, and otherwise ``"onnx/"`` and the domain, as in
  ``"onnx/com.microsoft"``. ``definition.domain_of`` gives the domain back. This holds for unknown operators too.
- An optional output that was left out, where a later one is used, is a value with an empty name.
- Graph attributes are ``bodies`` under the attribute's name (``then_branch`` before ``else_branch``). The values that
  they read from outside follow the node's own inputs, and theirs, as ``captured`` ports.
- A ``Loop`` always has its condition input. ``Constant`` nodes are constants, and local functions are inlined.
"""

from graphlab.dialects.onnx import legacy  # noqa: F401  It amends operators, so it comes before any is handed out.
from graphlab.dialects.onnx.definition import MICROSOFT, dialect_of
from graphlab.ops.registry import load_gradually

MODULES = (
    "arithmetic", "shaping", "normalization", "resizing", "sampling", "legacy", "indexing", "reductions", "windows",
    "quantization", "control", "transformers", "fused", "functions", "recurrent", "sequences", "low_precision",
    "regions", "signals", "experts",
)  # fmt: skip
"""All that define operators, from the most used to the least."""

for _domain in ("", MICROSOFT):
    load_gradually(dialect_of(_domain), [f"{__name__}.{module}" for module in MODULES])
