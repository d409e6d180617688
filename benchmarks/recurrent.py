"""An LSTM written by hand as ``foreach``: 100 steps, batch 16, 256 units."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines, models
from benchmarks.harness import OURS, Row, benchmark, race, require_agreement

STEPS, BATCH, UNITS = 100, 16, 256

_HEADER = f"""<ir_version: 9, opset_import: ["": 18]>
lstm (float[{STEPS}, {BATCH}, {UNITS}] x) => (float[{STEPS}, {BATCH}, {UNITS}] y)"""
_ROW = f"float[{BATCH}, {UNITS}]"
_SCAN = f"""{_HEADER} {{
    last_h, last_c, y = Scan <num_scan_inputs = 1, body = cell ({_ROW} h, {_ROW} c, {_ROW} row)
            => ({_ROW} new_h, {_ROW} new_c, {_ROW} out) {{
        from_input = Gemm <transB = 1> (row, w_input, bias)
        gates = Gemm <transB = 1> (h, w_hidden, from_input)
        i, o, f, g = Split <axis = 1, num_outputs = 4> (gates)
        input = Sigmoid(i)
        output = Sigmoid(o)
        forget = Sigmoid(f)
        candidate = Tanh(g)
        kept = Mul(forget, c)
        added = Mul(input, candidate)
        new_c = Add(kept, added)
        squashed = Tanh(new_c)
        new_h = Mul(output, squashed)
        out = Identity(new_h)
    }}> (zeros, zeros, x)
}}"""
_FUSED = f"""{_HEADER} {{
    directions = LSTM <hidden_size = {UNITS}> (x, w_input, w_hidden, bias)
    y = Squeeze(directions, one)
}}"""


def sequence() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(STEPS, BATCH, UNITS)).astype(np.float32)


def weights() -> list[np.ndarray]:
    """For the input, for the hidden state, and the bias, with the gates in ONNX's order."""
    rng = np.random.default_rng(1)
    shapes = (4 * UNITS, UNITS), (4 * UNITS, UNITS), (4 * UNITS,)
    return [(rng.normal(size=shape) / UNITS**0.5).astype(np.float32) for shape in shapes]


def lstm(x, zeros, w_input, w_hidden, bias):
    from graphlab import nd

    def cell(row, states):
        h, c = states
        gates = nd.FullyConnected(row, w_input, bias, num_hidden=4 * UNITS)
        gates = gates + nd.FullyConnected(h, w_hidden, no_bias=True, num_hidden=4 * UNITS)
        i, o, f, g = nd.split(gates, num_outputs=4, axis=1)
        c = nd.sigmoid(f) * c + nd.sigmoid(i) * nd.tanh(g)
        h = nd.sigmoid(o) * nd.tanh(c)
        return h, [h, c]

    return nd.contrib.foreach(cell, x, [zeros, zeros])[0]


def _save(text: str, path: Path, **initializers: np.ndarray) -> None:
    import onnx

    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    onnx.save(model, path)


@models.cached
def lstm_as_scan(path: Path) -> None:
    w_input, w_hidden, bias = weights()
    _save(_SCAN, path, w_input=w_input, w_hidden=w_hidden, bias=bias, zeros=np.zeros((BATCH, UNITS), np.float32))


@models.cached
def lstm_as_one_node(path: Path) -> None:
    w_input, w_hidden, bias = weights()
    both_biases = np.concatenate([bias, 0 * bias])[None]
    _save(_FUSED, path, w_input=w_input[None], w_hidden=w_hidden[None], bias=both_biases, one=np.array([1]))


def lstm_as_foreach() -> Path:
    import graphlab as gl

    held = [gl.nd.array(array) for array in (np.zeros((BATCH, UNITS), np.float32), *weights())]
    path = lstm_as_scan().with_name("lstm_as_foreach.graphlab")
    gl.trace(lambda x: lstm(x, *held), gl.nd.array(sequence())).save(path)
    return path


@benchmark
def lstm_inference() -> Iterator[Row]:
    inputs = {"x": sequence()}
    contestants = {
        OURS: engines.graphlab(lstm_as_foreach()),
        "onnxruntime's `Scan`": engines.onnxruntime(lstm_as_scan()),
        "its `LSTM`": engines.onnxruntime(lstm_as_one_node()),
        "OpenVINO": engines.openvino(lstm_as_scan(), inputs),
    }
    require_agreement({name: model(inputs) for name, model in contestants.items()})
    samples = race({name: partial(model, inputs) for name, model in contestants.items()})
    yield Row("An LSTM written as `foreach`", samples, "onnxruntime's `Scan`", 0.85)
