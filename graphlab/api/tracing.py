"""Getting a graph from a function or a PyTorch module, and example inputs."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.formats.dynamic_axes import read_dynamic_axes
from graphlab.frontend.base.devices import CPU, copy_to
from graphlab.frontend.base.mode import changed
from graphlab.frontend.base.sites import source_of
from graphlab.frontend.base.structure import first_difference
from graphlab.frontend.base.trees import TreeDef, flatten
from graphlab.frontend.dispatch.handles import meta_of
from graphlab.frontend.functions.traced import Like, TracedFunction, argument_names, is_array, like
from graphlab.ir.errors import GraphlabError, InputError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.types import PartialType
from graphlab.runtime.inputs import as_array

_NO_JAX = (
    "graphlab cannot trace JAX. Convert the function to ONNX, as the jax2onnx package does, and open that with "
    "gl.load; or write it with numpy in the place of jax.numpy, and give NumPy examples"
)


def trace(
    fn: Callable[..., Any],
    *examples: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph of a function of arrays, or of a ``torch.nn.Module``, on inputs like ``examples``.

    Inputs take the names of the function's parameters, and the arrays that it closes over become the graph's
    parameters. Values traced from NumPy examples follow NumPy, and those from ``nd`` examples follow MXNet.
    ``dynamic_axes`` names the axes whose sizes may vary, as in ``{"x": {0: "batch"}}``.
    A module is exported for inference. One that cannot be, and a function of tensors, is recorded as it runs.

    >>> import numpy as np
    >>> import graphlab as gl
    >>> graph = gl.trace(lambda x: np.tanh(x).sum(), np.zeros(3))
    >>> graph.inputs, len(graph.nodes)
    (['x'], 2)
    """
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"kwargs must map the names of parameters to examples, not be a {type(kwargs).__name__}")
    if not callable(fn):
        raise InputError(f"trace needs a function or a torch.nn.Module, not {type(fn).__name__}")
    given, _ = flatten((examples, dict(kwargs or {})), lambda item: not isinstance(item, list | tuple | dict))
    if (torch := sys.modules.get("torch")) and (
        isinstance(fn, torch.nn.Module) or any(isinstance(item, torch.Tensor) for item in given)
    ):
        from graphlab.api.tracing_pytorch import trace_pytorch

        return trace_pytorch(fn, examples, kwargs, dynamic_axes)
    if any(_is_jax(type(item).__module__) for item in (fn, *given)):
        raise UnsupportedError(_NO_JAX)
    try:
        return _trace_arrays(fn, examples, kwargs, dynamic_axes)
    except Exception as error:
        if any(_is_jax(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise UnsupportedError(_NO_JAX) from None
        raise


def _is_jax(module: object) -> bool:
    return str(module).partition(".")[0] in ("jax", "jaxlib")


def _trace_arrays(
    fn: Callable[..., Any], examples: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_axes: Any
) -> Graph:
    arrays, treedef = flatten((examples, dict(kwargs or {})), is_array)
    if examples and not arrays:
        kind = type(examples[0]).__name__
        raise InputError(f"the examples must include NumPy or nd arrays, or PyTorch's tensors, not only a {kind}")
    likes = list(map(like, arrays))
    declared = _declared(argument_names(fn, treedef), likes, dynamic_axes)
    with changed(trace=None, recordings=(), taping=False):
        traced = TracedFunction.of(fn, treedef, likes)
        if declared and traced.trace.read_shapes:
            _check_resizing(fn, treedef, traced, declared)
    if not traced.outputs:
        raise InputError("the function must return an array, or a list, tuple or dictionary of them")
    given = [copy_to(as_array(array), CPU) for array in arrays]
    return traced.graph(traced.outputs, given, declared)._freed_when_dropped()


def _declared(names: Sequence[str], likes: Sequence[Like], dynamic_axes: Any) -> dict[int, PartialType]:
    types = {name: meta.type for name, (_, meta) in zip(names, likes, strict=True)}
    declared = {}
    for name, axes in read_dynamic_axes(dynamic_axes, {name: type.ndim for name, type in types.items()}).items():
        shape = tuple(axes.get(axis, size) for axis, size in enumerate(types[name].shape))
        declared[names.index(name)] = PartialType(shape, np.dtype(types[name].dtype))
    return declared


def _check_resizing(fn: Any, treedef: TreeDef, traced: TracedFunction, declared: Mapping[int, PartialType]) -> None:
    """The function looked at a shape. Trace it at other sizes, to see that it built no dynamic one into the graph."""
    likes = list(traced.likes)
    for index, type in declared.items():
        kind, meta = likes[index]
        pairs = zip(meta.type.shape, type.shape or (), strict=True)
        shape = tuple(size * 2 if isinstance(dimension, str) else size for size, dimension in pairs)
        likes[index] = kind, meta_of(shape, meta.type.dtype, meta.device)
    try:
        ours, theirs = traced.structure(), TracedFunction.of(fn, treedef, likes).structure()
    except GraphlabError as error:
        raise UnsupportedError(f"the function fails when its dynamic axes have other sizes: {error}") from error
    if ours != theirs:
        call = first_difference(traced.trace.calls, ours, theirs)
        where = f"{call.operator.name} at {source_of(call.site)}" if call else "what the function returns"
        raise UnsupportedError(
            f"the size of a dynamic axis is built into {where}; use -1 in a reshape, zeros_like, or contrib.foreach"
        )
