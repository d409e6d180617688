import math

import numpy as np
import pytest

from graphlab.backends.base import Backend
from graphlab.ir.types import TensorType
from graphlab.ops import core
from graphlab.ops.builder import build_graph
from graphlab.passes import hoist
from graphlab.passes.optimize import optimize
from tests.core_graphs import evaluate, gradients


class Optimizing(Backend):
    def rewrite(self, graph):
        self.graph = optimize(graph)
        return self.graph


def layer_norm(x, scale, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / core.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + bias


def attention(q, k, v, mask):
    return core.softmax(mask + (q * 0.5) @ k.mT / 3) @ v


def gelu_tanh(x):
    return 0.5 * x * (1 + core.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


SPELLINGS = [
    ("layer_norm", layer_norm, [(2, 3, 4), (4,), (1, 1, 4)]),
    ("gelu", lambda x: x * (core.erf(x / math.sqrt(2)) + 1) * 0.5, [(2, 3)]),
    ("gelu", lambda x: x / 2 * (1 + core.erf(x * math.sqrt(0.5))), [(2, 3)]),
    ("gelu_tanh", gelu_tanh, [(2, 3)]),
    ("swish", lambda x: core.sigmoid(x) * x, [(2, 3)]),
    ("attention", attention, [(2, 3, 4), (2, 5, 4), (2, 5, 6), (2, 1, 5)]),
]
LOOKALIKES = [
    (lambda x, y: core.sigmoid(x) * y, [(2, 3), (2, 3)]),
    (lambda x: x * (core.erf(x / 1.5) + 1) * 0.5, [(2, 3)]),
    (lambda x, y: y * (core.erf(x / math.sqrt(2)) + 1) * 0.5, [(2, 3), (2, 3)]),
    (lambda x, s, b: layer_norm(x, s, b), [(4, 4), (4, 1), (4,)]),
    (lambda x, s: (x - x.mean(-1)) / core.sqrt(((x - x.mean(-1)) ** 2).mean(-1) + 1) * s + s, [(4, 4), (4,)]),
    (lambda q, k: core.softmax(q @ k, 0) @ q, [(3, 3), (3, 3)]),
    (lambda q, k: (weights := core.softmax(q @ k)) @ q + weights, [(3, 3), (3, 3)]),
]


def optimized(function, arrays):
    backend = Optimizing()
    np.testing.assert_allclose(
        evaluate(function, *arrays, backend=backend)[0], evaluate(function, *arrays, backend="numpy")[0], rtol=1e-9
    )
    return backend.graph


@pytest.mark.parametrize(("op", "function", "shapes"), SPELLINGS)
def test_a_spelled_out_operator_becomes_whole(op, function, shapes, rng):
    graph = optimized(function, [rng.normal(size=shape) for shape in shapes])
    assert [node.op for node in graph.nodes if not node.operator.is_view] == [op]


@pytest.mark.parametrize(("function", "shapes"), LOOKALIKES)
def test_a_lookalike_is_left_alone(function, shapes, rng):
    graph = optimized(function, [rng.normal(size=shape) for shape in shapes])
    assert not {node.op for node in graph.nodes} & {"gelu", "layer_norm", "attention"}


def recurrent(xs, h, w, u, bias):
    def step(_, slices, states):
        new = core.tanh((slices[0] @ w.T + bias + states[0] @ (u * 0.01)) * 0.1)
        return [new], [new]

    return core.loop(step, [xs], [h]).stacked[0]


RECURRENT = [(5, 2, 128), (2, 128), (128, 128), (128, 128), (128,)]


def products_in_loops(graph):
    return [len(node.bodies[0].graph.find(op="matmul")) for node in graph.find(op="loop")]


def test_only_the_recurrent_product_stays_in_a_loop(rng):
    graph = optimized(recurrent, [rng.normal(size=shape) for shape in RECURRENT])
    assert products_in_loops(graph) == [1]
    assert [node.op for node in graph.find(op="loop")[0].bodies[0].graph.nodes] == ["matmul", "add", "multiply", "tanh"]


def test_only_the_recurrent_product_stays_in_a_backward_loop(rng):
    arrays, backend = [rng.normal(size=shape) for shape in RECURRENT], Optimizing()
    found, expected = (gradients(recurrent, *arrays, backend=each) for each in (backend, "numpy"))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-12)
    assert products_in_loops(backend.graph) == [1, 1]


def test_a_long_loop_keeps_its_products_so_that_memory_stays_flat():
    length = hoist.LARGEST_BATCHED_BYTES // (2 * 128 * 4) + 1
    types = [TensorType(shape) for shape in [(length, 2, 128), *RECURRENT[1:]]]
    assert products_in_loops(optimize(build_graph(recurrent, *types))) == [2]


def test_a_lookup_that_a_loop_never_reaches_is_not_made():
    def function(table, index):
        def step(*_):
            return [core.gather(table, index)], []

        return core.loop(step, [], [], length=2, condition=lambda *_: index < 3).stacked[0]

    assert evaluate(function, np.ones(3), np.array(7), backend=Optimizing())[0].tolist() == [0, 0]


def test_optimizing_leaves_the_nodes_that_it_was_given_as_they_were():
    def step(counter, slices, states):
        return [], [core.tanh(core.identity(states[0]) + slices[0])]

    def function(xs, h):
        return core.exp(core.identity(core.loop(step, [xs], [h]).states[0]))

    graph = build_graph(function, TensorType((3, 2), np.float32), TensorType((2,), np.float32))
    before = {node: (node.inputs, node.bodies) for node in graph.walk()}
    assert "identity" not in [node.op for node in optimize(graph).walk()]
    assert {node: (node.inputs, node.bodies) for node in before} == before
