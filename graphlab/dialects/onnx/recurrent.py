"""``RNN``, ``GRU`` and ``LSTM``: one product for the inputs of all steps, and then a core loop for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.onnx.arithmetic import ACTIVATIONS
from graphlab.dialects.onnx.definition import one_of, onnx_op
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.records import Record
from graphlab.ops import core
from graphlab.ops.core import Tensor

Tensors = list[Tensor]
Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {name.lower(): item for name, item in ACTIVATIONS.items()} | {
    "affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * core.tanh(beta * x),
}
_TAKE_BETA = {"affine", "scaledtanh", "hardsigmoid"}
_TAKE_ALPHA = _TAKE_BETA | {"leakyrelu", "thresholdedrelu", "elu"}


class Direction(Record):
    """One direction's recurrent weights, as ``(hidden, gates * hidden)``, and what else its cell needs."""

    weight: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None

    def gate(self, number: int, x: Tensor) -> Tensor:
        return self.activations[number](x if self.clip is None else core.clip(x, low=-self.clip, high=self.clip))


def _rnn_cell(layer: Direction, x: Tensor, hidden: Tensor) -> Tensors:
    return [layer.gate(0, hidden @ layer.weight + layer.bias + x)]


def _gru_cell(layer: Direction, x: Tensor, hidden: Tensor, *, linear_before_reset: int = 0) -> Tensors:
    size = hidden.shape[1]
    (x_gates, x_new), (gates_weight, new_weight), (gates_bias, new_bias) = (
        core.split(whole, [2 * size, size], -1) for whole in (x, layer.weight, layer.bias)
    )
    update, reset = core.split(layer.gate(0, hidden @ gates_weight + gates_bias + x_gates), [size] * 2, 1)
    recalled = (
        reset * (hidden @ new_weight + new_bias) if linear_before_reset else (reset * hidden) @ new_weight + new_bias
    )
    return [(1 - update) * layer.gate(1, x_new + recalled) + update * hidden]


def _lstm_cell(layer: Direction, x: Tensor, hidden: Tensor, cell: Tensor, *, input_forget: int = 0) -> Tensors:
    size = hidden.shape[1]
    gates = core.split(hidden @ layer.weight + layer.bias + x, [size] * 4, 1)

    def gate(number: int, seen: Tensor) -> Tensor:
        if layer.peepholes is None:
            return layer.gate(0, gates[number])
        return layer.gate(0, gates[number] + layer.peepholes.reshape(3, size)[number] * seen)

    written = gate(0, cell)
    cell = (1 - written if input_forget else gate(2, cell)) * cell + written * layer.gate(1, gates[3])
    return [gate(1, cell) * layer.activations[2](cell), cell]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Activation]:
    """Each activation takes the next alpha, and the next beta, only if it has such a parameter."""
    unused = [("alpha", _TAKE_ALPHA, list(alphas)), ("beta", _TAKE_BETA, list(betas))]
    for name in map(str.lower, names):
        given = {parameter: values.pop(0) for parameter, takers, values in unused if name in takers and values}
        yield partial(one_of("an activation", name, _ACTIVATIONS), **given)


def _run(
    cell: Callable[..., Tensors], projected: Tensor, states: Tensors, lengths: Tensor | None, backward: bool
) -> Tensors:
    """Every hidden state, then the last states. Past its length, a sequence gives zeros and stands still."""

    def step(counter: Tensor, slices: Tensors, old: Tensors) -> tuple[Tensors, Tensors]:
        new = cell(slices[0], *old)
        if lengths is None:
            return new[:1], new
        is_live = (counter < lengths.astype(np.int64)).unsqueeze(1)
        return [core.where(is_live, new[0], 0)], [core.where(is_live, *pair) for pair in zip(new, old, strict=True)]

    result = core.loop(step, [projected], states, reverse=backward)
    finals = [state if lengths is None else core.where(lengths.unsqueeze(1) > 0, state, 0) for state in result.states]
    return [*result.stacked, *finals]


def _recurrent(
    cell: Callable[..., Tensors],
    usual_activations: Sequence[str],
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **options: Any,
) -> Tensors:
    ways = one_of("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    count = len(usual_activations)
    functions = list(_activations(activations or [*usual_activations] * 2, activation_alpha, activation_beta))
    if len(functions) < count * len(ways):
        raise OperatorError(f"needs {count * len(ways)} activations, but has {list(activations)}")
    x = x.swapaxes(0, layout)
    zeros = core.full((len(ways), x.shape[1], hidden_size or recurrence.shape[2]), 0, x.dtype)
    initial = [zeros if state is None else state.swapaxes(0, layout) for state in (initial_hidden, initial_cell)]
    for state in initial:
        if state.shape != zeros.shape:
            raise ShapeError(f"for a batch of {x.shape[1]}, an initial state must be {zeros.shape}, not {state.shape}")
    if lengths is not None and lengths.shape != x.shape[1:2]:
        raise ShapeError(f"needs a length for each of {x.shape[1]} sequences, but has {lengths.shape}")
    biases = (core.full((len(ways), 2 * weight.shape[1]), 0, x.dtype) if bias is None else bias).reshape(
        len(ways), 2, -1
    )
    results = []
    for way, backward in enumerate(ways):
        own_peepholes = None if peepholes is None else peepholes[way]
        layer = Direction(recurrence[way].T, biases[way, 1], own_peepholes, functions[way * count :], clip)
        states = [state[way] for state in initial[: 1 + (cell is _lstm_cell)]]
        projected = x @ weight[way].T + biases[way, 0]
        results.append(_run(partial(cell, layer, **options), projected, states, lengths, backward))
    rows, *finals = zip(*results, strict=True)
    return [core.stack(rows, 1).moveaxis(2, 0 if layout else 2), *(core.stack(final, layout) for final in finals)]


onnx_op("RNN")(partial(_recurrent, _rnn_cell, ["Tanh"]))
onnx_op("GRU")(partial(_recurrent, _gru_cell, ["Sigmoid", "Tanh"]))
lstm = onnx_op("LSTM")(partial(_recurrent, _lstm_cell, ["Sigmoid", "Tanh", "Tanh"]))
