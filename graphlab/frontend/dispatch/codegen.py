"""A few core operators as one Python function, which calls their kernels in turn with nothing in between."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from types import CodeType
from typing import Any

from graphlab.backends.base import Backend
from graphlab.ir.constant import SMALL
from graphlab.ir.copying import needed_nodes
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel


def straight_line(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Value | Sequence[Value], backend: Backend
) -> Callable[..., Any]:
    """A function from an array for each of ``inputs`` to ``outputs``. An input need not be a leaf, and may repeat."""
    wanted = [outputs] if isinstance(outputs, Value) else outputs
    nodes = needed_nodes(nodes, wanted, inputs)
    if len(nodes) == 1 and (nodes[0].inputs, nodes[0].outputs) == (inputs, (outputs,)) and _is_ufunc(nodes[0], backend):
        return getattr(backend.context.xp, nodes[0].operator.ufunc)  # type: ignore[attr-defined,no-any-return]
    writer = _Writer(backend, inputs)
    for node in nodes:
        writer.write(node)
    returned = ", ".join(map(writer.read, wanted))
    return writer.finish(returned if isinstance(outputs, Value) else f"[{returned}]")


def _is_ufunc(node: Node, backend: Backend) -> bool:
    """On arrays of rank 0, a ufunc would give a scalar."""
    is_shared = node.op not in backend.context.corrections
    return isinstance(node.operator, Primitive) and bool(
        is_shared and node.operator.ufunc and node.outputs[0].type.shape
    )


class _Writer:
    """The text holds only numbered variables and the names of core attributes, so other shapes share its code."""

    def __init__(self, backend: Backend, inputs: Sequence[Value]) -> None:
        self._backend = backend
        self._names = {value: f"x{number}" for number, value in enumerate(inputs)}
        self._lines = [f"def run({', '.join(f'x{number}' for number in range(len(inputs)))}):"]
        self._held: dict[str, Any] = {}

    def _hold(self, thing: Any) -> str:
        name = f"h{len(self._held)}"
        self._held[name] = thing
        return name

    def read(self, value: Value) -> str:
        if value in self._names:
            return self._names[value]
        constant = value.constant
        assert constant is not None
        if constant.is_stored or constant.type.size <= SMALL:
            return self._hold(self._backend.constant(constant))
        return f"{self._hold(self._backend.context.xp.asarray)}({self._hold(constant.array)}())"  # Too large to keep.

    def write(self, node: Node) -> None:
        operator, hold, xp = node.operator, self._hold, self._backend.context.xp
        assert isinstance(operator, Primitive)
        context = replace(self._backend.context, training=node.training)
        arrays = "".join(f"{self.read(value)}, " for value in node.inputs)
        is_list = len(node.outputs) > 1 or operator.name == "split"
        if _is_ufunc(node, self._backend):
            call = f"{hold(getattr(xp, operator.ufunc or ''))}({arrays})"
        elif operator.resources or operator.resources_ex or (is_list and not operator.is_view):
            types = [value.type for value in node.outputs]
            kernel = partial(call_kernel, operator, node.attrs, output_types=types, context=context)
            call, is_list = f"{hold(kernel)}([{arrays}])", True
        else:
            attrs = ", ".join(f"{name}={hold(setting)}" for name, setting in node.attrs.items())
            call = f"{hold(context.kernel_of(operator))}({hold(context)}, {arrays}{attrs})"
            if not operator.is_view:
                call = f"{hold(xp.asarray)}({call}, {hold(node.outputs[0].type.dtype)})"
        made = [f"y{len(self._lines)}_{number}" for number in range(len(node.outputs))]
        self._names.update(zip(node.outputs, made, strict=True))
        self._lines.append(f"[{', '.join(made)}] = {call}" if is_list else f"{made[0]} = {call}")

    def finish(self, returned: str) -> Callable[..., Array]:
        exec(_compiled("\n ".join([*self._lines, f"return {returned}"])), self._held)
        return self._held.pop("run")  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<graphlab's kernels>", "exec")
