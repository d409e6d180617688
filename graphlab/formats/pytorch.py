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

from graphlab.dialects.aten.tensors import as_tensor, to_numpy
from graphlab.formats.dynamic_axes import Axes as Axes
from graphlab.formats.dynamic_axes import read_dynamic_axes
from graphlab.formats.onnx.reader import read_model
from graphlab.formats.pytorch_limits import limits_of
from graphlab.formats.pytorch_state import WeightWrites, eagerly, held_by, restored
from graphlab.ir.errors import InputError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.origins import lineage
from graphlab.ir.types import Array

_traced_calls: WeakKeyDictionary[Graph, ModuleCall] = WeakKeyDictionary()
_OWN_FRAME = re.compile(rf' *File "{re.escape(__file__)}", line .*\n?(?! *File ").*\n?')
_FIXED_AXIS = re.compile(r"static shape of (\d+) for dimension inputs\['tensors'\]\[(\d+)\]\.shape\[(\d+)\]")


class ExportRefused(UnsupportedError):
    pass


class ModuleCall:
    """A module or function with its arguments: a map from the tensors among them to those among its results."""

    def __init__(self, module: Any, examples: Sequence[Any], kwargs: Mapping[str, Any] | None) -> None:
        self.module, self.is_module = module, isinstance(module, torch.nn.Module)
        self.title = type(module).__name__ if self.is_module else getattr(module, "__name__", "the function")
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError(
                "a TorchScript module cannot be traced; trace the module that it was made from, "
                "or gl.load the file that torch.onnx.export(module, examples, path, dynamo=False) writes"
            )
        try:
            self._bound = _signature(module.forward if self.is_module else module).bind(*examples, **kwargs or {})
        except TypeError as error:
            raise InputError(f"the examples do not fit {self.title}{'.forward' * self.is_module}: {error}") from None
        paths, self._structure = pytree.tree_flatten_with_path(dict(self._bound.arguments))
        self._leaves = [self._converted(leaf) for _, leaf in paths]
        variadic = [name for name, item in self._bound.signature.parameters.items() if item.kind is item.VAR_KEYWORD]
        self._places = {
            _name(path[path[0].key in variadic :]): place
            for place, (path, _) in enumerate(paths)
            if isinstance(self._leaves[place], torch.Tensor)
        }
        self.examples = {name: self._leaves[place] for name, place in self._places.items()}
        held = [*self.examples.values(), *((*module.parameters(), *module.buffers()) if self.is_module else ())]
        self._written: set[int] = set()
        self.weight_dtype = getattr(self._weight(), "dtype", None)
        self.has_bfloat16 = any(tensor.dtype == torch.bfloat16 for tensor in held)

    def _weight(self) -> Any:
        return next((x for x in self.module.parameters() if x.is_floating_point()), None) if self.is_module else None

    def for_module(self, module: Any) -> ModuleCall:
        """The same call of another module, which may be of another type or on another device."""
        call = copy.copy(self)
        call.module = module
        if (weight := call._weight()) is not None:
            call.examples = {
                name: example.to(weight.device, weight.dtype if example.dtype == self.weight_dtype else None)
                for name, example in self.examples.items()
            }
        return call

    def _converted(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) or not hasattr(leaf, "__array__") or isinstance(leaf, np.generic):
            return leaf
        tensor, weight = as_tensor(np.array(leaf)), self._weight()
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

    def find_written_weights(self) -> None:
        """So that ``undisturbed`` puts them back. What fails here fails again, and is reported, in the next run."""
        if self.is_module:
            tensors, writes = (
                [x.detach().clone() for x in self.examples.values()],
                WeightWrites(self.module.parameters()),
            )
            with self.undisturbed(), torch.no_grad(), contextlib.suppress(Exception), eagerly(), writes:
                self.apply(self.module, tensors)
            self._written = writes.written

    def run(self, arrays: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Eager PyTorch's results, on the examples or on ``arrays`` in their place."""
        tensors = [
            example.clone() if arrays is None else as_tensor(np.array(arrays[name])).to(example)
            for name, example in self.examples.items()
        ]
        with self.undisturbed(), torch.no_grad(), self.blamed():
            return {name: to_numpy(result) for name, result in self.apply(self.module, tensors).items()}

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise InputError(f"{self.title} fails in PyTorch itself: {type(error).__name__}: {error}") from error

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """A module is in inference mode. Afterwards it, the arguments and the random state are as they were."""
        others = [leaf for leaf in self._leaves if not isinstance(leaf, torch.Tensor)]
        held = [self.module] if self.is_module else held_by(self.module)
        devices = {example.device.index for example in self.examples.values() if example.is_cuda}
        kept = restored([*held, *others], lambda weight: not self.is_module or id(weight) in self._written)
        with kept, torch.random.fork_rng(devices=list(devices)):
            if self.is_module:
                with contextlib.suppress(NotImplementedError):  # What torch.export made has its mode built in.
                    self.module.eval()
            yield


def _signature(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # One of PyTorch's own.
        return inspect.signature(lambda *input, **options: None)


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


def export_module(call: ModuleCall, axes: Axes) -> Graph:
    """The graph of a module in inference mode."""
    if not (outputs := list(call.run())):
        raise InputError(f"{call.title} returns no tensor")
    model = _export(call, axes, outputs)
    for entry in (entry for node in model.graph.node for entry in node.metadata_props):
        entry.value = _OWN_FRAME.sub("", entry.value)
    graph = read_model(model)
    graph.examples = {leaf: to_numpy(call.examples[leaf.name]) for leaf in graph.input_values}
    graph.annotations.update(limits_of(call))
    return graph._freed_when_dropped()


def remember_call(graph: Graph, call: ModuleCall) -> None:
    """Its arguments, for a comparison with the module."""
    _traced_calls[graph], call.module = call, None


def call_like(graph: Graph, module: Any, arrays: Mapping[str, Array]) -> ModuleCall:
    """``module`` with the arguments that ``graph`` was traced with, or else with its inputs ``arrays``."""
    graphs = [leaf.graph for first in graph.input_values[:1] for leaf in lineage(first)]
    traced = _traced_calls.get((graphs and graphs[-1]) or graph)
    if traced and traced.title == type(module).__name__ and traced.examples.keys() == arrays.keys():
        return traced.for_module(module)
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
            tensors.append(example.detach().repeat(repeats))
        lengths = _sequences_of_any_length() if axes else contextlib.nullcontext()
        with call.undisturbed(), _quiet(), sdpa_kernel(SDPBackend.MATH), lengths:
            twin = _with_class(call.module, type(call.title, (kind,), {"forward": forward, "__call__": forward}))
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
        raise ExportRefused(f"Exporting {call.title} needs {error.name}: pip install 'graphlab[torch]'") from error
    except Exception as error:
        raise ExportRefused(f"torch.onnx.export cannot export {call.title}: {_reason(error, call)}") from error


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
        raise UnsupportedError(f"{call.title} fixes axis {axis} of {name!r} at {size}; leave that out of dynamic_axes")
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
