"""A Jupyter debugger for tensor graphs that runs them at production speed.

>>> import graphlab as gl
>>> gl.find_nan(gl.sym.log(gl.sym.var("x"), name="logarithm"), {"x": [1, -1]}).node
<Node log 'logarithm'>
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphlab.checkout import Beside
from graphlab.ir import supplied

if TYPE_CHECKING:  # For editors. At run time, each name is imported when it is first used.
    from graphlab import autograd, nd, random, sym
    from graphlab.api.autocasting import autocast
    from graphlab.api.checking import compare, profile, ranges, shrink, sweep
    from graphlab.api.compiling import partition, resources, unroll
    from graphlab.api.debugging import debug, find_nan
    from graphlab.api.generating import generation
    from graphlab.api.quantizing import quantize
    from graphlab.api.running import compile, load, run
    from graphlab.api.showing import save_html, show
    from graphlab.api.tracing import trace
    from graphlab.frontend.base.devices import cpu, gpu
    from graphlab.frontend.base.mode import scope
    from graphlab.frontend.capture.recording import record
    from graphlab.frontend.functions.hybrid import hybridize
    from graphlab.frontend.functions.register_op import register_op
    from graphlab.frontend.numpy.array import asarray
    from graphlab.ir.errors import GraphlabError, ShapeError
    from graphlab.ir.graph import Graph
    from graphlab.ir.types import TensorType
    from graphlab.ops.resources import Request
    from graphlab.passes.selectors import Selector

__version__ = "0.1.0"
sys.meta_path.append(Beside)
supplied.HOMES.update(
    contradictions="graphlab.passes.contradictions",
    declared_types="graphlab.passes.free_sizes",
    example_inputs="graphlab.passes.examples",
    extract="graphlab.passes.extract",
    replace="graphlab.frontend.functions.replace",
    save="graphlab.formats.files",
    dumps="graphlab.formats.archive",
    loads="graphlab.formats.archive",  # Pickles name this function, so it must stay where it is.
    mimebundle="graphlab.widgets.notebook",
)

_HOMES = {
    "api.running": "compile load run",
    "api.compiling": "partition resources unroll",
    "api.generating": "generation",
    "api.quantizing": "quantize",
    "api.autocasting": "autocast",
    "api.debugging": "debug find_nan",
    "api.checking": "compare profile ranges shrink sweep",
    "api.showing": "save_html show",
    "api.tracing": "trace",
    "frontend.functions.register_op": "register_op",
    "frontend.base.devices": "cpu gpu",
    "frontend.functions.hybrid": "hybridize",
    "frontend.base.mode": "scope",
    "frontend.numpy.array": "asarray",
    "frontend.capture.recording": "record",
    "ir.errors": "GraphlabError ShapeError",
    "ir.graph": "Graph",
    "ir.types": "TensorType",
    "ops.resources": "Request",
    "passes.selectors": "Selector",
}
_MODULES = ("autograd", "nd", "onnx_backend", "random", "sym", "widgets")
_NAMES = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = [
    "Graph", "GraphlabError", "Request", "Selector", "ShapeError", "TensorType", "asarray", "autocast", "autograd",
    "compare", "compile", "cpu", "debug", "find_nan", "generation", "gpu", "hybridize", "load", "nd", "partition",
    "profile", "quantize", "random", "ranges", "record", "register_op", "resources", "run", "save_html", "scope",
    "show", "shrink", "sweep", "sym", "trace", "unroll",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        found = import_module(f"graphlab.{name}")
    elif name in _NAMES:
        from graphlab.ir.process import imported_quickly

        found = getattr(imported_quickly(f"graphlab.{_NAMES[name]}"), name)
    elif name.startswith("_"):
        raise AttributeError(f"module 'graphlab' has no attribute {name!r}")
    else:
        found = import_module("graphlab.mxnet_names").look_up(name)
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return [*{*__all__, *_MODULES}, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """``%load_ext graphlab`` adds the ``%graph`` and ``%%graph`` magics."""
    import_module("graphlab.magics").load(shell)
