"""Opening a model and running it."""

from __future__ import annotations

from typing import Any

from graphlab.api.arguments import as_plan
from graphlab.ir.graph import Graph
from graphlab.ir.process import collector_paused
from graphlab.ir.types import Array
from graphlab.runtime.plan import Plan


def load(source: Any, params: Any = None) -> Graph:
    """Open an ``.onnx`` file or ``ModelProto``, MXNet's ``*-symbol.json``, or a ``.graphlab`` archive.

    An MXNet symbol finds the newest ``.params`` beside it, unless ``params`` gives a path or a mapping of arrays.

    >>> import onnx, graphlab as gl
    >>> text = '<ir_version: 8, opset_import: ["": 17]> tiny (float[2] x) => (float[2] y) { y = Relu(x) }'
    >>> gl.load(onnx.parser.parse_model(text)).inputs
    ['x']
    """
    from graphlab.formats import files

    return files.load(source, params)


@collector_paused
def compile(
    graph: Any, *, threads: int | None = None, backend: str | None = None, training: bool | None = None
) -> Plan:
    """A plan to call many times: it fuses, packs weights and lays out memory once for each input shape.

    >>> import graphlab as gl
    >>> plan = gl.compile(gl.sym.relu(gl.sym.var("x")))
    >>> plan({"x": [-1, 2]})
    [array([0., 2.], dtype=float32)]
    """
    return as_plan(graph, backend, training, threads)


def run(graph: Any, inputs: Any = None, *, backend: str | None = None, training: bool | None = None) -> list[Array]:
    """Run once. ``inputs`` maps names to arrays, or lists them in the order of ``graph.inputs``.

    >>> import graphlab as gl
    >>> gl.run(gl.sym.var("x") * 2, {"x": [1, 2]})
    [array([2., 4.], dtype=float32)]
    """
    return as_plan(graph, backend, training)(inputs)
