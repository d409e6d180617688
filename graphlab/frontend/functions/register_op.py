"""``gl.register_op``: a user's own operator, with the powers of a built-in one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphlab.frontend.base.devices import CPU
from graphlab.frontend.base.mode import changed
from graphlab.frontend.base.trees import flatten
from graphlab.frontend.dispatch.handles import Handle, meta_of
from graphlab.frontend.dispatch.invoke import invoke
from graphlab.frontend.functions.traced import TracedFunction
from graphlab.frontend.mxnet.ndarray import NDArray
from graphlab.frontend.mxnet.operators import written_to
from graphlab.ir.errors import InputError, OperatorError, UnsupportedError
from graphlab.ir.types import TensorType
from graphlab.ops.core import Tensor, is_training
from graphlab.ops.registry import Primitive, register
from graphlab.ops.rules import like_first
from graphlab.ops.tensor import active_builder
from graphlab.passes.lower import Lowering, Options


def register_op(
    name: str,
    kernel: Callable[..., Any],
    infer: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    resources: Callable[..., Any] | None = None,
    resources_ex: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Make an operator that works on arrays and symbols, in every mode and on every backend.

    - ``kernel(context, *arrays, **attrs)`` gives an array or a tuple of them. ``context`` has ``xp`` (NumPy or
      CuPy), ``resources``, ``backend``, ``device`` and ``training``.
    - ``infer(*types, **attrs)`` gives a ``gl.TensorType`` or a tuple of them; by default the first input's.
    - ``gradient(grads, inputs, outputs, **attrs)`` gives a gradient for each input, written in ``nd`` operators.
    - ``resources(attrs)`` or ``resources_ex(attrs, context)`` lists each ``gl.Request``. Given both, only the second
      is asked.

    Registering a name again replaces the operator for new nodes.

    >>> import graphlab as gl
    >>> cube = gl.register_op("cube", lambda context, x: x**3, gradient=lambda g, x, y: [g[0] * 3 * x[0] ** 2])
    >>> float(cube(gl.nd.array([2])))
    8.0
    """
    if not (isinstance(name, str) and name and callable(kernel)):
        raise InputError("register_op needs a name and a kernel function")
    operator = Primitive(
        name=name,
        dialect="user",
        kernel=kernel,
        infer=_checked(infer or like_first),
        gradient=gradient and _on_tensors(gradient),
        resources=resources,
        resources_ex=resources_ex,
        takes_ordinal=bool(resources or resources_ex),
    )
    register(operator)

    def function(*inputs: Any, name: str | None = None, out: Any = None, **attrs: Any) -> Any:
        if not any(isinstance(item, Handle) for item in inputs):
            inputs = tuple(map(NDArray._copied, inputs))
        return written_to(out, invoke(operator, inputs, attrs, name, kind=None if inputs else NDArray))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = kernel.__doc__
    return function


def _checked(infer: Callable[..., Any]) -> Callable[..., Any]:
    def rule(*types: TensorType, **attrs: Any) -> Any:
        found = infer(*types, **attrs)
        listed = found if isinstance(found, list | tuple) else [found]
        if not listed or not all(isinstance(type, TensorType) for type in listed):
            raise OperatorError(f"its infer must return a gl.TensorType or a tuple of them, not {found!r}")
        return found

    return rule


def _on_tensors(gradient: Callable[..., Any]) -> Callable[..., Any]:
    """A gradient written on arrays, as a rule on core tensors: it is traced, and its graph lowered in place."""

    def rule(grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], **attrs: Any) -> Sequence[Tensor | None]:
        tensors, treedef = flatten(((grads, inputs, outputs), attrs), lambda item: isinstance(item, Tensor))
        likes = [(NDArray, meta_of(tensor.shape, tensor.dtype, CPU)) for tensor in tensors]
        with changed(trace=None, recordings=(), taping=False, training=is_training()):
            traced = TracedFunction.of(gradient, treedef, likes)
        results = traced.treedef.filled(_emit(traced, tensors))
        return list(results) if isinstance(results, list | tuple) else [results]

    return rule


def _emit(traced: TracedFunction, tensors: Sequence[Tensor]) -> list[Any]:
    graph, lowering = traced.graph(traced.outputs), Lowering(Options())
    lowering.tensors.update(zip(graph.leaves, tensors, strict=False))
    builder = active_builder.get()
    site, first = builder.site, len(builder.nodes)

    def no_keys(ordinal: int) -> Tensor:
        raise UnsupportedError("a gradient cannot draw random numbers; return the draws as an output of the kernel")

    for node in graph.nodes:
        node.phase = site.phase
        lowering.lower(node, no_keys)
    for emitted in builder.nodes[first:]:
        emitted.origin = site.origin
    inner = set(graph.leaves) | {value for node in graph.nodes for value in node.outputs}
    for tensor in lowering.tensors.values():
        tensor.value.origins = tuple(origin for origin in tensor.value.origins if origin.value not in inner)
    return list(map(lowering.tensor, graph.output_values))
