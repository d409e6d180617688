"""A trained decoder, called once for each token, and inside a loop whose cache grows."""

import numpy as np
import pytest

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


def test_a_generation_gives_the_same_tokens_from_a_few_plans(expected):
    plan = gl.compile(gl.generation(models.distilgpt2_decoder(), COUNT + 1))
    tokens, _ = plan({"input_ids": PROMPT})
    assert tokens.ravel().tolist() == [outputs[0][0, -1].argmax() for _, outputs in expected]
    assert [body._built for body in plan._bodies.values()] == [3]
