"""PyTorch's operators, as a recording saw them. Their kernels are PyTorch's own, and only running one imports it."""

from graphlab.dialects.aten.operators import aten_operator
from graphlab.ops.registry import open_dialect

open_dialect("aten", aten_operator)
