"""Seeing what the compiler did."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from graphlab.api.arguments import as_graph, as_plan
from graphlab.backends import get_backend
from graphlab.debugger.reports.partition import (
    Partition,
    partition_by_plan,
    partition_by_selector,
    partition_by_support,
)
from graphlab.debugger.reports.resources import Resources
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.passes import unroll as unrolling
from graphlab.passes.selectors import Selector, users_call
from graphlab.runtime.inputs import feeds_for, has_shapes, types_for


def partition(
    graph: Any,
    inputs: Any = None,
    *,
    supported: Collection[str] | Callable[[Node], bool] | None = None,
    selector: Callable[[], Selector] | None = None,
    backend: str | None = None,
    training: bool | None = None,
) -> Partition:
    """Which nodes run together, and why the others do not. A shape may stand for an input.

    By default the subgraphs are the fused steps of the compiled plan; ``backend="onnxruntime"`` shows that engine's.
    ``supported``, a set of operator names or a test on a node, gives an accelerator's regions instead, and
    ``selector``, a subclass of ``Selector``, gives your own.

    >>> import graphlab as gl
    >>> a = gl.sym.exp(gl.sym.var("x"), name="a")
    >>> c = gl.sym.elemwise_add(a, gl.sym.sort(a, name="b"), name="c")
    >>> print(gl.partition(c, {"x": (4,)}, supported={"exp", "elemwise_add"}).why("c").splitlines()[0])
    a is not joined with c: joining c would make a cycle through b
    """
    if supported is not None and selector is not None:
        raise InputError("give supported= or selector=, not both")
    if supported is not None:
        return partition_by_support(as_graph(graph), inputs, supported)
    if selector is not None:
        if not callable(selector) or not isinstance(sample := users_call(selector), Selector):
            raise InputError("selector= takes a subclass of gl.Selector, not an instance: each seed gets a new one")
        return partition_by_selector(as_graph(graph), inputs, selector, type(sample).__name__)
    if backend == "onnxruntime":
        from graphlab.debugger.reports.onnxruntime_view import partition_by_onnxruntime

        graph = as_graph(graph)
        return partition_by_onnxruntime(graph, feeds_for(graph, inputs, shapes=True))
    return partition_by_plan(as_plan(graph, backend, training), inputs)


def unroll(graph: Any, inputs: Any = None, *, backend: str | None = None, training: bool | None = None) -> Graph:
    """An equivalent graph without loops, whose nodes know their ``iteration``. It is the same for every backend.

    An ONNX loop whose length is data has the iterations that it runs on ``inputs``, and guards that check this.

    >>> import graphlab as gl
    >>> step = lambda x, total: ([], gl.sym.elemwise_add(total, x, name="total"))
    >>> _, total = gl.sym.contrib.foreach(step, gl.sym.var("xs"), gl.sym.var("start"))
    >>> flat = gl.unroll(total, {"xs": (3, 2), "start": (2,)})
    >>> [(node.name, node.iteration) for node in flat.find("total*")]
    [('total[0]', (0,)), ('total[1]', (1,)), ('total[2]', (2,))]
    """
    if backend is not None:
        get_backend(backend)
    graph = as_graph(graph)
    types = types_for(graph, inputs)
    return unrolling.unroll(graph, types, None if has_shapes(graph, inputs) else feeds_for(graph, inputs))


def resources(graph: Any, inputs: Any = None, *, backend: str | None = None, training: bool | None = None) -> Resources:
    """What each node is granted, and who holds the memory. A shape may stand for an input.

    >>> import graphlab as gl
    >>> y = gl.sym.Dropout(gl.sym.var("x"), p=0.5, name="drop")
    >>> [request.kind for request in gl.resources(y, {"x": (8,)}, training=True).requests("drop")]
    ['parallel_random']
    """
    return Resources(as_plan(graph, backend, training), inputs)
