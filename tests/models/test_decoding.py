"""A trained decoder, called once for each token, and inside a loop whose cache grows."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphlab as gl
from benchmarks import engines, models

pytest.importorskip("torch")
pytestmark = pytest.mark.models

DECODER = models.DISTILGPT2_DECODER
PAST, PRESENT = DECODER.cache_names("past_key_values"), DECODER.cache_names("present")
PROMPT, COUNT = np.array([[464, 3139, 286, 4881, 318]]), 12


def greedy(step):
    """The feeds and the outputs of each call."""
    feeds = DECODER.feeds(0, PROMPT.shape[1]) | {"input_ids": PROMPT}
    for _ in range(COUNT + 1):
        logits, *cache = outputs = step(feeds)
        yield feeds, outputs
        feeds = DECODER.feeds(cache[0].shape[2]) | dict(zip(PAST, cache, strict=True))
        feeds["input_ids"] = logits[:, -1:].argmax(-1)


@pytest.fixture(scope="module")
def expected():
    session = engines.onnxruntime_session(models.distilgpt2_decoder())
    return list(greedy(lambda feeds: session.run(None, feeds)))


def test_one_plan_serves_each_new_length_with_the_debuggers_bits(expected):
    plan = gl.compile(models.distilgpt2_decoder())
    calls = list(greedy(plan))
    assert plan._built == 3, plan.sized.refusal
    for (_, ours), (_, theirs) in zip(calls, expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs[0], atol=2e-3)
    feeds, outputs = calls[-1]
    debugger = gl.debug(plan, feeds)
    debugger.resume()
    assert [array.tobytes() for array in debugger.outputs] == [array.tobytes() for array in outputs]


def generation():
    """The decoder as the body of a loop, whose weights it captures."""
    model = onnx.load(models.distilgpt2_decoder())
    step, states = model.graph, [value.name for value in model.graph.input]
    after = onnx.parser.parse_graph("""g () => () {
        goes_on = Identity(is_on)  token = ArgMax<axis = -1, keepdims = 0>(logits)  row = Identity(token)
        unit = Constant<value = int64[1, 1] {1}>()
        next_mask = Concat<axis = 1>(attention_mask, unit)  next_position = Add(position_ids, unit)
    }""")
    counter = [helper.make_tensor_value_info(*x, []) for x in [("i", TensorProto.INT64), ("is_on", TensorProto.BOOL)]]
    results = ["goes_on", "token", "next_mask", "next_position", *PRESENT, "row"]
    untyped = [onnx.ValueInfoProto(name=name) for name in results]
    body = helper.make_graph([*step.node, *after.node], "step", [*counter, *step.input], untyped)
    firsts, lasts = ([f"{prefix} {name}" for name in states] for prefix in ("first", "last"))
    nodes = [
        helper.make_node("Constant", [], ["count"], value_int=COUNT),
        helper.make_node("Loop", ["count", "", *firsts], [*lasts, "tokens"], body=body),
    ]
    inputs = [onnx.ValueInfoProto(name=name, type=value.type) for name, value in zip(firsts, step.input, strict=True)]
    graph = helper.make_graph(nodes, "generation", inputs, [onnx.ValueInfoProto(name="tokens")], step.initializer)
    return helper.make_model(graph, opset_imports=model.opset_import)


def test_a_loop_around_it_gives_the_same_tokens_from_a_few_plans(expected):
    plan = gl.compile(generation())
    (tokens,) = plan(list(expected[1][0].values()))
    assert tokens.ravel().tolist() == [outputs[0].argmax() for _, outputs in expected[1:]]
    assert [body._built for body in plan._bodies.values()] == [3]
