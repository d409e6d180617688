"""``foreach``, ``while_loop`` and ``cond``. Which input plays which part is in their bodies' ports.

A ``_foreach`` has the body ``step``; a ``_while_loop`` has ``step`` and then ``condition``; a ``_cond`` has
``then`` and ``else``, and perhaps a third that computes the predicate, which is otherwise its first input. A
loop's step gives its rows and then its states, and the node gives the stacked rows and then the final states.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.ir.errors import OperatorError
from graphlab.ir.node import Port
from graphlab.ir.types import TensorType
from graphlab.ops import core
from graphlab.ops.control import Inliner
from graphlab.ops.core import Tensor
from graphlab.ops.registry import Composite, register


def _loop(inputs: Sequence[Tensor], bodies: Sequence[Inliner], length: int | None, rank_0: bool) -> list[Tensor]:
    ports = bodies[0].body.ports
    data = [port.source for port in ports if port.role == "slice" and port.source is not None]
    carried = sorted(
        (port.update, port.source) for port in ports if port.update is not None and port.source is not None
    )
    states = [source for _, source in carried]

    def current(sources: Sequence[int], tensors: Sequence[Tensor]) -> list[Tensor]:
        replaced = dict(zip(sources, tensors, strict=True))
        return [replaced.get(position, tensor) for position, tensor in enumerate(inputs)]

    def step(counter: Tensor, slices: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        slices = [piece if piece.ndim or rank_0 else piece.reshape(1) for piece in slices]
        outputs = bodies[0](current(data + states, slices + old), counter)
        return outputs[: len(outputs) - len(states)], outputs[len(outputs) - len(states) :]

    def condition(counter: Tensor, old: list[Tensor]) -> Tensor:
        return bodies[1](current(states, old), counter)[0]

    result = core.loop(
        step,
        [inputs[source] for source in data],
        [inputs[source] for source in states],
        length=length,
        condition=condition if len(bodies) > 1 else None,
    )
    return [*result.stacked, *result.states]


def _foreach(*inputs: Tensor, bodies: Sequence[Inliner], scalar_slices: bool = False) -> list[Tensor]:
    """The slices of a vector have shape ``(1,)`` in MXNet, and are ``scalar_slices`` in NumPy."""
    return _loop(inputs, bodies, None, scalar_slices)


def _type_in_step(type: TensorType, port: Port, attrs: Mapping[str, Any]) -> TensorType:
    is_padded = port.role == "slice" and not (type.shape or attrs.get("scalar_slices"))
    return TensorType([1], type.dtype) if is_padded else type


def _while_loop(*inputs: Tensor, bodies: Sequence[Inliner], max_iterations: int) -> list[Tensor]:
    if max_iterations < 0:
        raise OperatorError(f"max_iterations cannot be {max_iterations}")
    return _loop(inputs, bodies, max_iterations, False)


def _cond(*inputs: Tensor, bodies: Sequence[Inliner]) -> list[Tensor]:
    predicate = bodies[2](inputs)[0] if len(bodies) > 2 else inputs[0]
    return core.cond(predicate, lambda: bodies[0](inputs), lambda: bodies[1](inputs))


def _control_flow(name: str, **fields: Any) -> Composite:
    return register(Composite(name=f"_{name}", dialect="mxnet", aliases=(name,), takes_ordinal=True, **fields))


FOREACH = _control_flow("foreach", compose=_foreach, type_in_body=_type_in_step)
WHILE_LOOP = _control_flow("while_loop", compose=_while_loop)
COND = _control_flow("cond", compose=_cond)
