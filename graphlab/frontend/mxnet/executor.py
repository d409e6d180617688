"""A symbol bound to arrays, which runs forward and backward and writes its results into them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.frontend.autograd.backward import require_request
from graphlab.frontend.base.devices import Device, as_device, copy_to
from graphlab.frontend.dispatch.bound_graph import BoundGraph
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.mxnet.interface import Interface
from graphlab.frontend.mxnet.ndarray import NDArray
from graphlab.ir.errors import InputError, ShapeError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import Array, TensorType
from graphlab.passes.infer import infer
from graphlab.runtime.run import Run


class Executor:
    """What ``Symbol.bind`` gives. It reads its arrays as they are at each ``forward``.

    >>> import graphlab as gl
    >>> x = gl.sym.var("x")
    >>> executor = (x * x).simple_bind(gl.cpu(), x=(1,))
    >>> float(executor.forward(is_train=True, x=[3])[0])
    9.0
    >>> executor.backward()
    >>> float(executor.grad_dict["x"])
    6.0
    """

    def __init__(
        self,
        interface: Interface,
        device: Device,
        arrays: Mapping[Value, Any],
        gradients: Mapping[Value, Any],
        requests: Mapping[Value, str],
    ) -> None:
        graph = interface.graph
        self._interface, self._device, self._requests = interface, device, requests
        self.arg_arrays = [arrays[leaf] for leaf in interface.arguments]
        self.aux_arrays = [arrays[leaf] for leaf in interface.auxiliary]
        self.grad_arrays = [gradients.get(leaf) for leaf in interface.arguments]
        self._arrays, self._gradients = [arrays[leaf] for leaf in graph.leaves], gradients
        self._wrt = tuple(position for position, leaf in enumerate(graph.leaves) if leaf in gradients)
        self._bound = BoundGraph(graph, (index for index, leaf in enumerate(graph.leaves) if _is_weight(leaf)))
        self._last: tuple[list[Array], tuple[int, int], bool] | None = None
        self._open: Run | None = None
        inference = infer(graph, {leaf: array._meta.type for leaf, array in arrays.items()})
        if inference.errors:
            raise next(iter(inference.errors.values()))
        self.outputs = [_zeros(inference.types.get(value, TensorType([0])), device) for value in graph.output_values]

    @property
    def graph(self) -> Graph:
        """The symbol's graph, with the bound arrays as its example inputs."""
        return self._bound.with_examples([array._as_feed() for array in self._arrays])

    def _by_name(self, leaves: Sequence[Value], arrays: Sequence[Any]) -> dict[str, Any]:
        return {self._interface.leaf(leaf.name).name: array for leaf, array in zip(leaves, arrays, strict=True)}

    @property
    def arg_dict(self) -> dict[str, Any]:
        return self._by_name(self._interface.arguments, self.arg_arrays)

    @property
    def grad_dict(self) -> dict[str, Any]:
        return self._by_name(self._interface.arguments, self.grad_arrays)

    @property
    def aux_dict(self) -> dict[str, Any]:
        return self._by_name(self._interface.auxiliary, self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, Any]:
        names = self._interface.graph.outputs
        if len(set(names)) < len(names):
            raise InputError(f"the outputs' names repeat ({', '.join(names)}); take them from outputs by position")
        return dict(zip(names, self.outputs, strict=True))

    def forward(self, is_train: bool = False, **inputs: Any) -> list[Any]:
        """Copy ``inputs`` into the arguments of those names, run, and give ``outputs``."""
        self._copy_in(inputs, allow_extra=False)
        self._close()
        arrays, wrt = [array._as_feed() for array in self._arrays], (self._wrt or None) if is_train else None
        results, updates, stream, self._open = self._bound.forward(
            arrays, self._device, None, training=bool(is_train), wrt=wrt
        )
        self._last = arrays, stream, bool(is_train)
        for position, update in updates.items():
            self._arrays[position]._write(Stored._of(update, self._device))
        for output, result in zip(self.outputs, results, strict=True):
            output._write(Stored._of(result, self._device))
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Go back over the last ``forward``, from a gradient for each output: by default ones."""
        if self._last is None:
            raise InputError("call forward before backward")
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads.get(name) for name in self._interface.graph.outputs]
        if out_grads is not None and not isinstance(out_grads, list | tuple):
            out_grads = [out_grads]
        heads = [None if g is None else _as_array(g, self._device)._as_feed() for g in out_grads or ()]
        if not self._wrt:
            return
        arrays, stream, training = self._last
        run = self._open or self._bound.start(arrays, self._device, stream, training=training, wrt=self._wrt)
        self._open = None
        with run:
            for position, found in zip(self._wrt, run.backward(heads or None), strict=True):
                leaf = self._interface.graph.leaves[position]
                target = self._gradients[leaf]
                total = target._as_feed() + found if self._requests[leaf] == "add" else found
                target._assign(Stored._of(copy_to(total[...], self._device), self._device))

    def _close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def _copy_in(self, arrays: Mapping[str, Any], allow_extra: bool) -> None:
        leaves = self._interface.graph.leaves
        targets, names = dict(zip(leaves, self._arrays, strict=True)), {leaf.name for leaf in leaves}
        for name, item in arrays.items():
            if name in names or not allow_extra:
                target = targets[self._interface.leaf(name)]
                wanted = target._meta.type
                source = (
                    item._current()._snapshot() if isinstance(item, Stored) else NDArray._copied(item, wanted.dtype)
                )
                if source._meta.type.shape != wanted.shape:
                    raise ShapeError(f"{name!r} is bound with shape {wanted.shape}, but got {source._meta.type.shape}")
                target._assign(Stored(source._data, source._meta))

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copy arrays into the arguments and auxiliary states of the same names."""
        self._copy_in({**arg_params, **(aux_params or {})}, allow_extra_params)

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any) -> Executor:
        """An executor for inputs of other shapes. It shares the arrays whose shapes stay the same."""
        interface = self._interface
        arrays, gradients = dict(zip(interface.graph.leaves, self._arrays, strict=True)), dict(self._gradients)
        types = interface.infer(interface.choose((), shapes), {leaf: array.dtype for leaf, array in arrays.items()})
        for leaf, array in arrays.items():
            if leaf in types and types[leaf] != array._meta.type:
                if not (partial_shaping or leaf.name in shapes or leaf.kind == "label"):
                    raise ShapeError(f"{leaf.name!r} would become {types[leaf]}; pass partial_shaping=True to allow it")
                arrays[leaf] = _zeros(types[leaf], self._device)
                if leaf in gradients:
                    gradients[leaf] = _zeros(types[leaf], self._device)
        return Executor(interface, self._device, arrays, gradients, self._requests)

    def __repr__(self) -> str:
        return f"<Executor on {self._device} for {self._interface.graph!r}>"


def _is_weight(leaf: Value) -> bool:
    """Data comes first among an operator's inputs, and weights after it."""
    return leaf.kind != "label" and bool(leaf.consumers) and all(node.inputs[0] is not leaf for node in leaf.consumers)


def _zeros(type: TensorType, device: Device) -> NDArray:
    zero = copy_to(np.zeros((), type.dtype), device)
    return NDArray._of(np.broadcast_to(zero, type.shape), device)


def _as_array(item: Any, device: Device) -> Any:
    if not isinstance(item, Stored):
        return NDArray._copied(item, None if hasattr(item, "dtype") else np.float32, device)
    if item._meta.device.device_type != device.device_type:
        raise InputError(f"the executor is on {device}, but an array is on {item._meta.device}; use as_in_context")
    return item


def _requests_for(interface: Interface, grad_req: Any) -> dict[Value, str]:
    leaves = interface.arguments
    given = [grad_req] * len(leaves) if isinstance(grad_req, str) else grad_req
    requests = [request or "null" for request in interface.in_order("grad_req", leaves, given, required=False)]
    for request in requests:
        require_request(request)
    return {leaf: request for leaf, request in zip(leaves, requests, strict=True) if request != "null"}


def bind(interface: Interface, ctx: Any, args: Any, args_grad: Any, grad_req: Any, aux_states: Any) -> Executor:
    device, leaves = as_device(ctx), [*interface.arguments, *interface.auxiliary]
    given = interface.in_order("args", interface.arguments, args)
    given += interface.in_order("aux_states", interface.auxiliary, aux_states)
    arrays = {leaf: _as_array(item, device) for leaf, item in zip(leaves, given, strict=True) if item is not None}
    if labels := [leaf for leaf in leaves if leaf not in arrays]:
        types = infer(interface.graph, {leaf: array._meta.type for leaf, array in arrays.items()}).types
        arrays.update((leaf, _zeros(types.get(leaf, TensorType([0])), device)) for leaf in labels)
    requests = _requests_for(interface, grad_req)
    targets = interface.in_order("args_grad", interface.arguments, args_grad, required=False)
    gradients = {
        leaf: _as_array(target, device)
        for leaf, target in zip(interface.arguments, targets, strict=True)
        if target is not None and leaf in requests
    }
    for leaf, target in gradients.items():
        ours, theirs = arrays[leaf]._meta.type.shape, target._meta.type.shape
        if ours != theirs:
            raise ShapeError(f"{leaf.name!r} has shape {ours}, but the array for its gradient has shape {theirs}")
    return Executor(interface, device, arrays, gradients, requests)


def allocate(
    interface: Interface, ctx: Any, grad_req: Any, dtypes: Mapping[str, Any], shapes: Mapping[str, Any]
) -> Executor:
    device = as_device(ctx)
    types = interface.infer(interface.choose((), shapes), interface.choose((), dtypes))
    if any(leaf not in types for leaf in interface.graph.leaves):
        raise InputError(f"cannot tell the shape of {interface.unknown(types)}; give it as a keyword")
    requests = _requests_for(interface, grad_req)
    arrays = {leaf: _zeros(types[leaf], device) for leaf in interface.graph.leaves}
    return Executor(interface, device, arrays, {leaf: _zeros(types[leaf], device) for leaf in requests}, requests)
