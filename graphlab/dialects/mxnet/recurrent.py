"""The fused ``RNN`` operator: layers of plain, GRU or LSTM cells, whose weights lie in one vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from graphlab.dialects.mxnet.indexing import sequence_mask
from graphlab.dialects.mxnet.linear import require_shape
from graphlab.dialects.mxnet.registry import MxnetOperator, Settings, mxnet_op
from graphlab.ir import limits
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.node import Node
from graphlab.ir.records import Record
from graphlab.ir.types import Shape, TensorType
from graphlab.ops import core
from graphlab.ops.core import Tensor

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class _Stack(Record):
    """The sizes of a stack of layers. It has a cell for each layer and direction."""

    mode: str
    size: int
    layers: int
    directions: int
    projection: int | None

    def __post_init__(self) -> None:
        if min(self.size, self.layers, self.width) < 1 or (self.projection and self.mode != "lstm"):
            raise OperatorError("its sizes must be positive, and only an LSTM can have a projection")
        limits.require_within("layers", self.layers, limits.OUTPUTS)

    @property
    def width(self) -> int:
        return self.projection or self.size

    def weight_shapes(self, features: int) -> list[dict[str, Shape]]:
        """Each cell's matrices, and then each cell's biases, in the order of the parameter vector."""
        rows = _GATES[self.mode] * self.size
        inputs = [features] * self.directions + [self.width * self.directions] * (self.layers - 1) * self.directions
        projection = {"projection": (self.width, self.size)} if self.projection else {}
        parts: list[dict[str, Shape]] = [
            {"input": (rows, n), "state": (rows, self.width), **projection} for n in inputs
        ]
        parts += [{"input_bias": (rows,), "state_bias": (rows,)}] * len(inputs)
        return parts

    def input_shapes(self, data: Shape) -> dict[str, Shape]:
        if len(data) != 3:
            raise ShapeError(f"its data must be (steps, batch, features), not {data}")
        cells = self.layers * self.directions
        return {
            "parameters": (sum(math.prod(shape) for part in self.weight_shapes(data[2]) for shape in part.values()),),
            "state": (cells, data[1], self.width),
            "state_cell": (cells, data[1], self.size),
            "sequence_length": (data[1],),
        }

    def unpack(self, parameters: Tensor, features: int) -> list[dict[str, Tensor]]:
        parts = self.weight_shapes(features)
        pieces = iter(core.split(parameters, [math.prod(shape) for part in parts for shape in part.values()]))
        found = [{name: next(pieces).reshape(shape) for name, shape in part.items()} for part in parts]
        return [matrices | biases for matrices, biases in zip(found, found[len(found) // 2 :], strict=False)]


def _input_shapes(a: Settings, data: TensorType) -> dict[str, Shape]:
    return _Stack(a.mode, a.state_size, a.num_layers, 1 + a.bidirectional, a.projection_size).input_shapes(data.shape)


def feature_count(node: Node) -> int:
    """For an ``RNN`` whose parameters are known, the length of its data's last axis that they suit; otherwise 0."""
    if not (isinstance(node.operator, MxnetOperator) and node.inputs[1:] and node.inputs[1].constant):
        return 0
    a = node.operator.settings(node.attrs)
    none, one = (_input_shapes(a, TensorType((1, 1, n), "float32"))["parameters"][0] for n in (0, 1))
    return max((node.inputs[1].type.size - none) // (one - none), 0)


def _output_names(a: Settings) -> list[str]:
    return ["output", "state_output", "statecell_output"][: 1 + a.state_outputs * (1 + (a.mode == "lstm"))]


@mxnet_op(
    "RNN",
    optional={"state_cell": lambda a: a.mode == "lstm", "sequence_length": lambda a: a.use_sequence_length},
    outputs=_output_names,
    shapes=_input_shapes,
    takes_ordinal=True,
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["gru", "lstm", "rnn_relu", "rnn_tanh"],
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> list[Tensor]:
    """Recurrent layers over data of ``(steps, batch, features)``, with dropout ``p`` between them in training.

    States are ``(layers * directions, batch, size)``. Past a sequence's length, its outputs are 0 and its states rest.
    """
    stack = _Stack(mode, state_size, num_layers, 1 + bidirectional, projection_size)
    given = {"parameters": parameters, "state": state, "state_cell": state_cell, "sequence_length": sequence_length}
    for name, shape in stack.input_shapes(data.shape).items():
        if (tensor := given[name]) is not None:
            require_shape(name, tensor, shape, data)

    def limit(cell: Tensor) -> Tensor:
        if lstm_state_clip_min is None or lstm_state_clip_max is None:
            return cell
        cell = core.where(core.isnan(cell), lstm_state_clip_min, cell) if lstm_state_clip_nan else cell
        return core.clip(cell, low=lstm_state_clip_min, high=lstm_state_clip_max)

    weights = stack.unpack(parameters, data.shape[2])
    x, finals = data, []
    for layer in range(num_layers):
        if layer and p and core.is_training():
            x = core.dropout(x, p, key=core.call_key(layer))[0]
        outputs = []
        for direction in range(stack.directions):
            cell = layer * stack.directions + direction
            initial = [state[cell]] if state_cell is None else [state[cell], state_cell[cell]]
            output, final = _run(mode, weights[cell], x, initial, sequence_length, bool(direction), limit)
            outputs.append(output)
            finals.append(final)
        x = sequence_mask(core.concat(outputs, 2), sequence_length)
    return [x, *(map(core.stack, zip(*finals, strict=True)) if state_outputs else [])]


def _run(
    mode: str,
    weights: dict[str, Tensor],
    x: Tensor,
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    reverse: bool,
    limit: Callable[[Tensor], Tensor],
) -> tuple[Tensor, list[Tensor]]:
    """One cell over all steps. The inputs are multiplied before the loop, in one product."""
    bias = weights["input_bias"] if mode == "gru" else weights["input_bias"] + weights["state_bias"]
    data = [x @ weights["input"].T + bias]
    if lengths is not None:
        data.append((core.iota(x.shape[0])[:, None] < lengths.astype(np.int64))[..., None])
    recurrent = weights["state"].T

    def advance(incoming: Tensor, old: list[Tensor]) -> list[Tensor]:
        fed_back = old[0] @ recurrent
        if mode == "gru":
            (gates, new), (old_gates, old_new) = (
                core.split(part, [2 * old[0].shape[1], old[0].shape[1]], 1)
                for part in (incoming, fed_back + weights["state_bias"])
            )
            reset, update = _parts(core.sigmoid(gates + old_gates), 2)
            candidate = core.tanh(new + reset * old_new)
            return [candidate + update * (old[0] - candidate)]
        if mode != "lstm":
            return [(core.relu if mode == "rnn_relu" else core.tanh)(fed_back + incoming)]
        admit, forget, candidate, emit = _parts(fed_back + incoming, 4)
        cell = limit(core.sigmoid(forget) * old[1] + core.sigmoid(admit) * core.tanh(candidate))
        hidden = core.sigmoid(emit) * core.tanh(cell)
        return [hidden @ weights["projection"].T if "projection" in weights else hidden, cell]

    def step(counter: Tensor, slices: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = advance(slices[0], old)
        if lengths is not None:
            new = [core.where(slices[1], after, before) for after, before in zip(new, old, strict=True)]
        return new[:1], new

    result = core.loop(step, data, initial, reverse=reverse)
    return result.stacked[0], result.states


def _parts(gates: Tensor, count: int) -> list[Tensor]:
    return core.split(gates, [gates.shape[1] // count] * count, 1)
