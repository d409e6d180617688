"""PyTorch modules become graphs by way of ``torch.onnx.export``, with its optimiser off so that no layer is lost."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import importlib.util
import inspect
import io
import logging
import re
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from graphlab.formats.dynamic_axes import Axes as Axes
from graphlab.formats.dynamic_axes import read_dynamic_axes
from graphlab.formats.onnx.reader import read_model
from graphlab.ir.errors import InputError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.origins import lineage
from graphlab.ir.types import Array

_traced_calls: WeakKeyDictionary[Graph, ModuleCall] = WeakKeyDictionary()
_OWN_FRAME = re.compile(rf' *File "{re.escape(__file__)}", line .*\n?(?! *File ").*\n?')
_FIXED_AXIS = re.compile(r"static shape of (\d+) for dimension inputs\['tensors'\]\[(\d+)\]\.shape\[(\d+)\]")


class ModuleCall:
    """A module with its arguments, as a function from the tensors among them to the tensors among its results."""

    def __init__(self, module: Any, examples: Sequence[Any], kwargs: Mapping[str, Any] | None) -> None:
        self.module, self.title = module, type(module).__name__
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError(
                "a TorchScript module cannot be traced; trace the module that it was made from, "
                "or gl.load the file that torch.onnx.export(module, examples, path, dynamo=False) writes"
            )
        try:
            self._bound = inspect.signature(module.forward).bind(*examples, **kwargs or {})
        except TypeError as error:
            raise InputError(f"the examples do not fit {self.title}.forward: {error}") from None
        paths, self._structure = pytree.tree_flatten_with_path(dict(self._bound.arguments))
        self._leaves = [self._converted(leaf) for _, leaf in paths]
        variadic = [name for name, item in self._bound.signature.parameters.items() if item.kind is item.VAR_KEYWORD]
        self._places = {
            _name(path[path[0].key in variadic :]): place
            for place, (path, _) in enumerate(paths)
            if isinstance(self._leaves[place], torch.Tensor)
        }
        self.examples = {name: self._leaves[place] for name, place in self._places.items()}
        held = [*self.examples.values(), *module.parameters(), *module.buffers()]
        self.has_bfloat16 = any(tensor.dtype == torch.bfloat16 for tensor in held)

    def _converted(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) or not hasattr(leaf, "__array__") or isinstance(leaf, np.generic):
            return leaf
        tensor = torch.from_numpy(np.array(leaf))
        weight = next(self.module.parameters(), None)
        return (
            tensor if weight is None else tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)
        )

    def apply(self, forward: Any, tensors: Sequence[Any]) -> dict[str, Any]:
        leaves = list(self._leaves)
        for place, tensor in zip(self._places.values(), tensors, strict=True):
            leaves[place] = tensor
        bound = inspect.BoundArguments(self._bound.signature, pytree.tree_unflatten(leaves, self._structure))
        results = {}
        for path, tensor in _tensors_in(forward(*bound.args, **bound.kwargs)):
            name = _name(path)
            is_usable = name[:1].isalpha() and name not in self._places
            results[name if is_usable else f"output_{name}".rstrip("_")] = tensor
        return results

    def run(self, arrays: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Eager PyTorch's results, on the examples or on ``arrays`` in their place."""
        tensors = [
            example.clone() if arrays is None else torch.tensor(arrays[name]).to(example)
            for name, example in self.examples.items()
        ]
        with self.undisturbed(), torch.no_grad():
            try:
                return {name: to_numpy(result) for name, result in self.apply(self.module, tensors).items()}
            except Exception as error:
                raise InputError(f"{self.title} fails in PyTorch itself: {type(error).__name__}: {error}") from error

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Inference mode, after which the modes, the buffers and the random state are as they were."""
        modes = {part: part.training for part in self.module.modules()}
        held = [(part, name, x) for part in modes for name, x in part.named_buffers(recurse=False)]
        buffers = [(part, name, x, x.clone()) for part, name, x in held if not torch.nn.parameter.is_lazy(x)]
        try:
            with torch.random.fork_rng(devices=[]):
                with contextlib.suppress(NotImplementedError):  # What torch.export made has its mode built in.
                    self.module.eval()
                yield
        finally:
            for part, training in modes.items():
                part.training = training
            for part, name, buffer, before in buffers:
                buffer.data.copy_(before)
                setattr(part, name, buffer)


def _tensors_in(result: Any, outer: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each with its path. PyTorch's own walk stops at a dataclass."""
    for path, leaf in pytree.tree_flatten_with_path(result)[0]:
        if isinstance(leaf, torch.Tensor):
            yield (*outer, *path), leaf
        elif dataclasses.is_dataclass(leaf):
            fields = {field.name: getattr(leaf, field.name, None) for field in dataclasses.fields(leaf)}
            yield from _tensors_in(fields, (*outer, *path))


def _name(path: Sequence[Any]) -> str:
    return "_".join(re.findall(r"\w+", pytree.keystr(tuple(path))))


def to_numpy(tensor: Any) -> Array:
    """A copy."""
    return _widened(tensor).detach().cpu().numpy().copy()


def _widened(tensor: Any) -> Any:
    """NumPy has no bfloat16 of its own, and float32 holds all of its values."""
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def trace_module(
    module: Any, examples: Sequence[Any], kwargs: Mapping[str, Any] | None = None, dynamic_axes: Any = None
) -> Graph:
    """The graph of ``module`` in inference mode. ``dynamic_axes`` is like ``{"x": {0: "batch"}}`` or ``{"x": [0]}``."""
    call = ModuleCall(module, examples, kwargs)
    axes, outputs = named_axes(call, dynamic_axes), list(call.run())
    if not outputs:
        raise InputError(f"{call.title} returns no tensor")
    model = _export(call, axes, outputs)
    for entry in (entry for node in model.graph.node for entry in node.metadata_props):
        entry.value = _OWN_FRAME.sub("", entry.value)
    graph = read_model(model)
    graph.name = call.title
    graph.examples = {leaf: to_numpy(call.examples[leaf.name]) for leaf in graph.input_values}
    if call.has_bfloat16:
        graph.notes += (f"{call.title} is in bfloat16. Its graph has the same weights, but computes in float32.",)
        warnings.warn(graph.notes[-1], stacklevel=3)
    _traced_calls[graph], call.module = call, None
    return graph


def call_like(graph: Graph, module: Any, arrays: Mapping[str, Array]) -> ModuleCall:
    """``module`` with the arguments that ``graph`` was traced with, or else with its inputs ``arrays``."""
    graphs = [leaf.graph for first in graph.input_values[:1] for leaf in lineage(first)]
    traced = _traced_calls.get((graphs and graphs[-1]) or graph)
    if traced and traced.title == type(module).__name__ and traced.examples.keys() == arrays.keys():
        call = copy.copy(traced)
        call.module = module
        return call
    by_name = inspect.signature(module.forward).parameters.keys() >= arrays.keys()
    return ModuleCall(module, [], arrays) if by_name else ModuleCall(module, list(arrays.values()), None)


def named_axes(call: ModuleCall, dynamic_axes: Any) -> Axes:
    return read_dynamic_axes(dynamic_axes, {name: example.ndim for name, example in call.examples.items()})


def _export(call: ModuleCall, axes: Axes, outputs: Sequence[str]) -> Any:
    """What is exported is a twin that shares the module's parts, so that their paths stay the user's.

    The exporter's passes choose an attention kernel each, and the kernels' results differ in layout. Unless all are
    held to one, the view that follows attention fails in models such as T5 and Swin.
    """
    kind = type(call.module)

    def forward(twin: Any, *tensors: Any) -> tuple[Any, ...]:
        """The exporter names an output by renaming its tensor, so each must be a tensor of its own."""
        results, taken = [], {*map(id, [*tensors, *twin.parameters(), *twin.buffers()])}
        for result in call.apply(kind.__call__.__get__(_with_class(twin, kind)), tensors).values():
            results.append(result.clone() if id(result) in taken else result)
            taken.add(id(result))
        return tuple(results)

    try:
        tensors = []
        for name, example in call.examples.items():  # PyTorch would take a size of 1 to be fixed.
            repeats = [2 if size == 1 and axis in axes.get(name, ()) else 1 for axis, size in enumerate(example.shape)]
            tensors.append(_widened(example).detach().repeat(repeats))
        lengths = _sequences_of_any_length() if axes else contextlib.nullcontext()
        with call.undisturbed(), _quiet(), sdpa_kernel(SDPBackend.MATH), lengths:
            module = copy.deepcopy(call.module)._apply(_widened) if call.has_bfloat16 else call.module
            twin = _with_class(module, type(call.title, (kind,), {"forward": forward, "__call__": forward}))
            program = torch.onnx.export(
                twin,
                tuple(tensors),
                input_names=list(call.examples),
                output_names=outputs,
                dynamic_shapes=(tuple(axes.get(name) for name in call.examples),) if axes else None,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            return program.model_proto
    except ImportError as error:
        raise UnsupportedError(f"tracing a PyTorch module needs {error.name}: pip install 'graphlab[torch]'") from error
    except Exception as error:
        raise UnsupportedError(f"torch.onnx.export cannot export {call.title}: {_reason(error, call)}") from error


@contextlib.contextmanager
def _sequences_of_any_length() -> Iterator[None]:
    """Have PyTorch work out an LSTM's or a GRU's shapes with a loop, and not by unrolling it for the example.

    The exporter does so in its first pass only. The next pass builds the example's length into later nodes, and
    leaves the unrolling kernel in a cache, from which it fails every later export in the process.
    """
    home = "torch.export._patches"  # Older releases lack it.
    patches = importlib.util.find_spec(home) and importlib.import_module(home)
    with contextlib.ExitStack() as stack:
        for name in ("lstm", "gru"):
            if as_loop := getattr(patches, f"register_{name}_while_loop_decomposition", None):
                kernels = getattr(torch.ops.aten, name).input._dispatch_cache
                kernels.clear()
                stack.callback(kernels.clear)
                stack.enter_context(as_loop())
        yield


def _with_class(module: Any, kind: type) -> Any:
    """A shallow copy, which ``copy.copy`` refuses to make of a parametrized module."""
    twin: Any = object.__new__(kind)
    twin.__dict__.update(torch.nn.Module.__getstate__(module))
    return twin


def _reason(error: BaseException, call: ModuleCall) -> str:
    """The first line of the error that began it all, and the user's line that raised it."""
    while error.__cause__:
        error = error.__cause__
    if fixed := _FIXED_AXIS.search(str(error)):
        size, position, axis = map(int, fixed.groups())
        name = list(call.examples)[position]
        return f"it fixes axis {axis} of {name!r} at {size}; leave that axis out of dynamic_axes"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "forward"]
    own = [frame for frame in frames if frame.filename != __file__ and "/torch/" not in frame.filename]
    place = f"\n  {own[-1].filename}, line {own[-1].lineno}:\n    {own[-1].line}" if own else ""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}{place}"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
